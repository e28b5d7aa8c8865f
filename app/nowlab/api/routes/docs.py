"""The page that documents the API. Its links are relative, so it works under a proxy's sub-path."""

from fastapi import APIRouter, Response
from fastapi.openapi.docs import get_swagger_ui_html

router = APIRouter(include_in_schema=False)

STATIC = "static-offline-docs"


@router.get("/docs")
def docs() -> Response:
    """Serves the Swagger UI page that documents the API."""
    return get_swagger_ui_html(
        title="nowlab API",
        openapi_url="openapi.json",
        swagger_js_url=f"{STATIC}/swagger-ui-bundle.js",
        swagger_css_url=f"{STATIC}/swagger-ui.css",
        swagger_favicon_url=f"{STATIC}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None, "showExtensions": True},
    )
