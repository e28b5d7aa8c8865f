"""The methods as scikit-learn estimators, for notebooks. The service does not import this."""

from nowlab_models.methods.ddlp_sfda.estimator import DDLPSFDAClassifier
from nowlab_models.methods.htsvr.estimator import HTSVRRegressor
from nowlab_models.methods.lle_gfk.estimator import LLEGFKRegressor
from nowlab_models.methods.lwpls.estimator import LWPLSRegressor
from nowlab_models.methods.ssejitgpr.estimator import SSEJITGPRRegressor
from nowlab_models.methods.tsvr.estimator import TSVRRegressor

__all__ = [
    "DDLPSFDAClassifier",
    "HTSVRRegressor",
    "LLEGFKRegressor",
    "LWPLSRegressor",
    "SSEJITGPRRegressor",
    "TSVRRegressor",
]
