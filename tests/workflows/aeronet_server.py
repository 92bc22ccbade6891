"""A mock of AERONET's web service."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from tests.workflows.mock_server import MockServer, Response

SITE_LIST_PATH = "/aeronet_locations_v3.txt"
DATA_PATH = "/cgi-bin/print_web_data_v3"
TITLE = "AERONET Data Download (Version 3 Direct Sun)\n"
HEADER = (
    "AERONET Version 3\nVersion 3: AOD Level 1.5\nThe following data are cloud cleared.\n"
    "Contact: PI=A_Keeper; PI Email=keeper@example.org\n"
    "AERONET_Site,Date(dd:mm:yyyy),Time(hh:mm:ss),AOD_500nm,AOD_440nm,440-870_Angstrom_Exponent,"
    "AERONET_Site_Name,Site_Latitude(Degrees),Site_Longitude(Degrees),Site_Elevation(m)\n"
)


@dataclass
class Site:
    """A site with a constant AOT at 550 nm from `first_day` to `last_day`."""

    lat: float
    lon: float
    first_day: str
    last_day: str
    aot: float


class DataRequest(NamedTuple):
    """A request for daily means. `site` is "box" for a request by bounding box."""

    site: str
    first_day: str
    last_day: str


class AeronetServer(MockServer):
    """Serves `sites`. A key of `queued_responses` is a site's name or a URL path."""

    def __init__(self):
        super().__init__()
        self.sites = {
            "Dakar_Belair": Site(14.7, -17.4, "2024-10-01", "2025-12", 0.5),
            "Banizoumbou": Site(13.5, 2.7, "2024-12-01", "2025-12", 0.7),
            "Tucson": Site(32.2, -110.9, "2024-12-20", "2025-12", 0.1),
            "Closed": Site(14.0, 0.0, "2020-01-01", "2020-01-05", 0.3),
            "Suva": Site(-18.1, 178.4, "2024-12-20", "2025-12", 0.2),
        }

    @property
    def data_requests(self):
        queries = [request.query for request in self.requests if request.path == DATA_PATH]
        return [
            DataRequest(query.get("site", "box"), *(f"{day:%F}" for day in _parse_dates(query)))
            for query in queries
        ]

    def build_response(self, request):
        query = request.query
        if response := self.pop_queued_response(query.get("site", request.path)):
            return response
        if request.path == SITE_LIST_PATH:
            return Response(self._format_site_list().encode())
        assert request.path == DATA_PATH
        assert query.items() >= {("AOD15", "1"), ("AVG", "20"), ("if_no_html", "1")}
        return Response(self._format_daily_means(query).encode())

    def _format_site_list(self):
        header = "AERONET_Database_Site_List,Num=2\nSite_Name,Longitude,Latitude,Elevation\n"
        rows = [f"{name},{site.lon},{site.lat},9.0\n" for name, site in self.sites.items()]
        return header + "".join(rows)

    def _format_daily_means(self, query):
        first_day, last_day = _parse_dates(query)
        rows = []
        for name in self._select_site_names(query):
            site = self.sites[name]
            aot_500_nm = site.aot * 1.1  # For an Ångström exponent of 1.
            rows += [
                f"{name},{day:%d:%m:%Y},12:00:00,{aot_500_nm:f},-999.,1.0,"
                f"{name},{site.lat},{site.lon},9.0\n"
                for day in pd.date_range(site.first_day, site.last_day)
                if first_day <= day <= last_day
            ]
        if not rows:
            return TITLE
        return TITLE + HEADER + "".join(rows)

    def _select_site_names(self, query):
        """Like the real service, treat an unknown name as a request for every site."""
        if query.get("site") in self.sites:
            return [query["site"]]
        south, north = float(query.get("lat1", -90)), float(query.get("lat2", 90))
        west, east = float(query.get("lon1", -180)), float(query.get("lon2", 180))
        return [
            name
            for name, site in self.sites.items()
            if south <= site.lat <= north and west <= site.lon <= east
        ]


def _parse_dates(query):
    """Return the first and the last day of a query."""
    return [
        pd.Timestamp(*(int(query[unit + suffix]) for unit in ("year", "month", "day")))
        for suffix in ("", "2")
    ]
