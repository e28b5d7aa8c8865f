"""Array numerics that know nothing of sensors: kernels, GP algebra, similarity, scaling, PLS."""
