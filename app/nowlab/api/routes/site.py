"""The settings of all assets and sensors. It takes a key that is not limited to some sensors."""

from fastapi import Request, Response

from nowlab.api.conditions import BasedOn, set_etag
from nowlab.api.context import caller_of, context_of
from nowlab.api.guard import ADMINS, READERS, guarded_router
from nowlab.api.routes.sensors import DryRun
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.settings_files import SiteSettings
from nowlab.services.configuration import site

router = guarded_router("site")


@router.get("/site", openapi_extra=READERS)
def get_site(request: Request, response: Response) -> SiteSettings:
    """Read the settings of all assets and sensors, in a stable order for version control."""
    caller_of(request).require_whole_site()
    set_etag(response, site.read_etag(context_of(request)))  # first, so that it is never newer
    return site.get_site(context_of(request))


@router.put("/site", openapi_extra=ADMINS)
def put_site(
    request: Request, body: SiteSettings, based_on: BasedOn, dry_run: DryRun = False
) -> ChangeReport:
    """Make or change these assets and sensors, all or none. Nothing is deleted."""
    caller = caller_of(request)
    caller.require_whole_site()
    if dry_run:
        return site.try_site(context_of(request), body, based_on)
    return site.put_site(context_of(request), caller.name, body, based_on)
