"""The client's calls for the settings of assets, and of the whole site."""

from collections.abc import Mapping
from typing import Any

from nowlab.client.arguments import (
    Renames,
    asset_path,
    rename_pairs,
)
from nowlab.client.transport import Transport, if_found
from nowlab.messages.assets import AssetList, AssetSettings, AssetView
from nowlab.messages.change_reports import ChangeReport
from nowlab.messages.settings_files import SiteSettings


class AssetCalls(Transport):
    def put_asset(
        self,
        asset: str,
        settings: AssetSettings | Mapping[str, Any],
        rename_tag: Renames = (),
        based_on: str | None = None,
    ) -> AssetView:
        """Makes or changes an asset, and returns the asset.

        `rename_tag` maps old tag names to new ones. A renamed tag keeps its history.
        """
        query = {"rename_tag": rename_pairs(rename_tag), "based_on": based_on}
        return self._call(AssetView, "PUT", asset_path(asset), settings, **query)

    def try_asset(
        self,
        asset: str,
        settings: AssetSettings | Mapping[str, Any],
        rename_tag: Renames = (),
        based_on: str | None = None,
    ) -> ChangeReport:
        """Returns what `put_asset` would change, and changes nothing."""
        query = {"rename_tag": rename_pairs(rename_tag), "dry_run": True, "based_on": based_on}
        return self._call(ChangeReport, "PUT", asset_path(asset), settings, **query)

    def asset(self, asset: str) -> AssetView:
        return self._call(AssetView, "GET", asset_path(asset))

    def find_asset(self, asset: str) -> AssetView | None:
        """Returns the asset, or None if there is none of that name."""
        return if_found(self.asset, asset)

    def assets(self) -> list[AssetView]:
        return self._call(AssetList, "GET", "/assets").assets

    def delete_asset(self, asset: str, based_on: str | None = None) -> None:
        """Deletes an asset with its samples. The service refuses while a sensor reads the asset."""
        self._send("DELETE", asset_path(asset), None, {"based_on": based_on})

    def site(self) -> SiteSettings:
        """Returns the settings of all assets and sensors."""
        return self._call(SiteSettings, "GET", "/site")

    def put_site(
        self,
        site: SiteSettings | Mapping[str, Any],
        dry_run: bool = False,
        based_on: str | None = None,
    ) -> ChangeReport:
        """Applies the settings of many assets and sensors, all or none, and lists the changes.

        Assets and sensors that `site` does not name are kept. With `dry_run`, nothing is changed.
        """
        return self._call(ChangeReport, "PUT", "/site", site, dry_run=dry_run, based_on=based_on)
