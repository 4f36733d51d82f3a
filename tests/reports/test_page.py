import pytest

from kernelfarm.reports.formats import FORMATS
from tests.reports import made_up
from tests.support.browser import PHONE, chromium, overflows, watched_page

pytestmark = pytest.mark.needs("chromium")


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def show(page, report, folder):
    (path := folder / "report.html").write_bytes(FORMATS["html"].render(report).encode())
    page.goto(path.as_uri())
    assert page.requested == [path.as_uri()]
    page.requested.clear()


def edges(element):
    box = element.bounding_box()
    return box["x"], box["x"] + box["width"]


def test_the_page_shows_everything_without_scripts(browser, tmp_path):
    with watched_page(browser, java_script_enabled=False) as page:
        show(page, made_up.regression(), tmp_path)
        expected = {
            ".opening": ["2 slower, 2 failed of 9 jobs", "c0ffeec0ff", "wider-tiles", "nightly=yes", "baseline main"],
            "#matrix": ["+200.0%", "-30.0%", "unchanged", "no device", "Removed or not named, so not compared: gone"],
            "#failures": ["k.cu:3: error", "note: declared here", "the required device is absent"],
            "#differences": ["define TILE\t16\t32", "registers\t32\t96", "nvrtc 13.1", "driver\t570.0\t580.1"],
            "#history": ["+100.0% from 0606060606"],
            "#roofline": ["50% of bandwidth"],
            "#notes": ["the kernel is unchanged, but the driver changed", "the clock drifted", "crosses the margin"],
        }
        for section, phrases in expected.items():
            text = page.inner_text(section)
            assert [phrase for phrase in phrases if phrase not in text] == [], text

        def interval(title):
            row = page.locator(".forest > div", has=page.get_by_text(title, exact=True).and_(page.locator("b")))
            return edges(row.locator(".ratio")), edges(row.locator(".margin"))

        (left, _), (_, margin_right) = interval("slower")
        assert interval("slowest")[0][0] > left > margin_right
        (_, right), (margin_left, _) = interval("quicker")
        assert right < margin_left < interval("steady")[0][0] < margin_right

        page.click("#matrix a:has-text('+200.0%')")
        assert edges(page.locator(":target .median.a"))[1] < edges(page.locator(":target .median.b"))[0]
        assert page.locator(":target .distribution").count() == 2


def test_the_page_suits_a_phone_and_the_dark(browser, tmp_path):
    with watched_page(browser, viewport=PHONE) as page:
        show(page, made_up.regression(), tmp_path)
        assert not overflows(page)
        for scheme, is_light in (("light", True), ("dark", False)):
            page.emulate_media(color_scheme=scheme)
            paper, ink = page.evaluate(
                "['backgroundColor', 'color'].map(each => +getComputedStyle(document.body)[each].match(/\\d+/)[0])"
            )
            assert (paper > 200, ink > 200) == (is_light, not is_light)
        show(page, made_up.full_of("x" * 5000), tmp_path)
        assert not overflows(page)


def test_users_words_stay_text(browser, tmp_path):
    with watched_page(browser) as page:
        for text in made_up.MARKUP[:2]:
            show(page, made_up.full_of(text), tmp_path)
            assert page.locator("script, img, a:not([href^='#'])").count() == 0
            assert text in page.locator("#failures pre").last.text_content()
            assert page.locator("#environment code").get_attribute("title") == " ".join(text.split())


def test_the_policy_would_stop_a_script(browser, tmp_path):
    text = FORMATS["html"].render(made_up.regression()).replace("<main>", "<main><script>window.ran = 1</script>")
    (tmp_path / "edited.html").write_text(text)
    page = browser.new_page()
    page.goto((tmp_path / "edited.html").as_uri())
    assert page.evaluate("[document.scripts.length, window.ran]") == [1, None]
