"""The pages in headless Chromium and Firefox: on a phone, on a desktop, in dark mode and in print."""

import subprocess

import pytest

from support.browsers import BROWSERS, TIMEOUT_SECONDS, build_browser_command, measure_pages
from support.report_cases import CASE_NAMES, build_case
from support.reports import REPORT_KINDS, build_report_item
from unlogit.report import render

pytestmark = pytest.mark.browser

PAGE_NAMES = (*CASE_NAMES, *REPORT_KINDS)
# (width, medium). 688 px is A4 without the page's margins.
LAYOUTS = ((390, "dark"), (1100, "light"), (688, "print"))
# The height that a 390 × 844 phone leaves beside its browser's bars.
FIRST_SCREEN_HEIGHT = 660
# Each of these rules causes the fault that it is listed under.
FAULTY_RULES = {
    "smallText": ".chart { width: 150px }",
    "lowContrast": "footer { color: #ccc }",
    "overflowingText": ".number { max-width: 12px; overflow: hidden }",
    "brokenWords": "h2 { width: 40px }",
    "misalignedPoints": ".categories i { top: 40px }",
    "collapsedCharts": ".curves svg { height: 0 }",
    "overlappingLabels": "[aria-label*=uncertainty] text { font-size: 60px !important }",
}


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pages")
    for name in PAGE_NAMES:
        item = build_case(name) if name in CASE_NAMES else build_report_item(name)
        (directory / f"{name}.html").write_text(render(item), encoding="utf-8")
    faulty_page = render(build_case("scorecard")).replace("</style>", f"{' '.join(FAULTY_RULES.values())}</style>")
    (directory / "faulty.html").write_text(faulty_page, encoding="utf-8")
    return directory


@pytest.fixture(scope="module", params=BROWSERS)
def measurements(request, page_directory):
    """By (page name, width, medium). One browser process measures them all."""
    keys = [*((name, *layout) for name in PAGE_NAMES for layout in LAYOUTS), ("faulty", 390, "light")]
    views = [{"page": f"{name}.html", "width": width, "medium": medium} for name, width, medium in keys]
    return dict(zip(keys, measure_pages(request.param, page_directory, views), strict=True))


@pytest.mark.parametrize(("width", "medium"), LAYOUTS)
@pytest.mark.parametrize("name", PAGE_NAMES)
def test_page_is_legible_and_runs_or_loads_nothing(measurements, name, width, medium):
    page = measurements[name, width, medium]
    assert page["faults"] == {}
    assert (page["overflow"], page["resourceCount"], page["isDark"]) == (0, 0, medium == "dark")
    assert page["title"].startswith(("Model", "Exposure"))
    assert page["headlineTop"] < 150


@pytest.mark.parametrize("name", ["gate", "audit"])
def test_advice_is_on_the_first_screen_of_a_phone(measurements, name):
    assert measurements[name, 390, "dark"]["adviceBottom"] < FIRST_SCREEN_HEIGHT


def test_measurement_detects_every_kind_of_fault(measurements):
    assert measurements["faulty", 390, "light"]["faults"].keys() == FAULTY_RULES.keys()


def test_audit_prints_on_at_most_ten_pages(page_directory, tmp_path):
    command = [*build_browser_command("chromium", tmp_path / "profile"), f"--print-to-pdf={tmp_path / 'report.pdf'}"]
    page_url = (page_directory / "gate.html").as_uri()
    subprocess.run([*command, page_url], capture_output=True, check=True, timeout=TIMEOUT_SECONDS)
    assert 2 <= (tmp_path / "report.pdf").read_bytes().count(b"/Type /Page\n") <= 10
