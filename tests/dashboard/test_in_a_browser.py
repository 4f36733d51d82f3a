"""A user looks at every kind of run, on replicas that share PostgreSQL."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.dashboard.workload import QUICK, run_everything
from tests.support.browser import PHONE, chromium, overflows, watched_page
from tests.support.kernels import write_sleeper, write_waiter
from tests.support.processes import kfarm
from tests.support.replicas import Replicas
from tests.support.stores import free_ports

pytestmark = [pytest.mark.needs("chromium", "cc", "git", "postgresql", "opencl"), pytest.mark.timeout(600)]
expect.set_options(timeout=60_000)
# The least size of a target for a finger, by WCAG 2.2.
FINGER = 24


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgres):
    folder, (port,) = tmp_path_factory.mktemp("lab"), free_ports(1)
    (folder / "blobs").mkdir()
    with Replicas(folder / "cluster", postgres.new_database(), (folder / "blobs").as_uri(), 2) as cluster:
        # Only the leader listens, so one port does the work of a balancer.
        cluster.fill(f"--dashboard=127.0.0.1:{port}")
        cluster.builder("--name=build-1", wait=False)
        cluster.worker("device-server", "--name=lab-1", "--backend=cpu", "--backend=opencl")
        issued = cluster.admin.create_token("user", "Ada")
        farm = cluster.connect(issued.secret)
        done = run_everything(farm, folder / "project")
        with chromium() as browser:
            url = f"https://127.0.0.1:{port}"
            yield SimpleNamespace(cluster=cluster, farm=farm, done=done, browser=browser, url=url, issued=issued)


@pytest.fixture
def page(lab):
    with watched_page(lab.browser, base_url=lab.url, ignore_https_errors=True, has_touch=True) as opened:
        opened.goto("/runs")
        opened.fill("[name=token]", lab.issued.line)
        opened.keyboard.press("Enter")
        expect(opened.locator("h1")).to_have_text("Runs")
        yield opened


@pytest.fixture
def running(lab, tmp_path, open_path):
    """A job that holds the CPU until the test ends, or calls `release`."""
    run = lab.farm.submit(write_waiter(tmp_path, open_path / "gate", "holder"), timeout=500, **QUICK)
    run.release = (open_path / "gate").touch
    yield run
    run.release()
    run.wait()


def cells(rows):
    return [[cell.strip() for cell in row.split("\t")] for row in rows.all_inner_texts()]


def test_a_search_is_one_page(lab, page):
    row = page.locator("tr", has_text="search ·")
    expect(row).to_contain_text("The winner is STEPS=1 ROUNDS=5")
    row.get_by_role("link").click()
    expect(page.locator(".winner")).to_contain_text("-D STEPS=1 -D ROUNDS=5")
    page.click("text=The next 10")
    ranking = cells(page.locator(".ranking tbody tr"))
    assert ([each[0] for each in ranking], ranking[0][1:3]) == ([str(at) for at in range(1, 21)], ["1", "5"])

    steps = page.locator(".strips[data-key=STEPS]")
    assert steps.locator("code").all_inner_texts() == ["1", "3", "16", "32", "64"]
    assert [each.locator("circle:not(.best)").count() for each in steps.locator(".strip").all()] == [5, 0, 5, 5, 5]
    leftmost = [each.locator("circle").first.bounding_box()["x"] for each in steps.locator(".strip:has(circle)").all()]
    assert (leftmost[0] < leftmost[-1], "5 failed" in steps.inner_text()) == (True, True)

    page.click(".ranking tr.best a")
    expect(page.locator(":target h3")).to_have_text("Chain n=256 STEPS=1 ROUNDS=5")
    page.click("text=See the whole search")
    with page.expect_download() as download:
        page.click(".downloads a:text-is('HTML')")
    on_the_client = kfarm("report", lab.done.search.study[:6], "--format=html", env=lab.cluster.environment()).stdout
    assert Path(download.value.path()).read_text() == on_the_client


def test_a_regression_says_what_changed(lab, page):
    page.goto(f"/runs/{lab.done.regression[:5]}")
    page.click("#matrix a.slower")
    card, commits = page.locator(":target"), lab.done.commits
    assert f"From A ({commits[0][:10]}) to B ({commits[-1][:10]}+)" in page.inner_text("#changes")
    removed, added = (card.locator(f"details[open] {tag}").all_inner_texts() for tag in ("del", "ins"))
    assert [each.split()[-4:] for each in removed] == [
        ["STEPS", "*", "ROUNDS;", "step++)"],
        ["-defines.ROUNDS", "=", "50"],
    ]
    assert ("20 * STEPS" in added[0], added[1:]) == (True, ["+defines.ROUNDS = 60"])
    card.get_by_text("The assembly").click()
    expect(card.locator("details").last.locator("ins").first).to_be_visible()


def test_a_failure_names_its_file_entry_and_device(lab, page):
    page.goto(f"/runs/{lab.done.wrong}")
    facts = dict(zip(*(page.locator(f"#failures {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))
    assert (
        facts.items()
        >= {"file": "chain.c", "entry": "chain", "benchmark": "chain.toml", "device": "lab-1/cpu:0"}.items()
    )


def test_a_bisection_an_evaluation_a_profile_and_a_command_have_views(lab, page):
    done = lab.done
    page.locator("tr", has_text="bisection ·").get_by_role("link").click()
    expect(page.locator("h1")).to_have_text(f"The first slow commit is {done.commits[4][:10]}")
    assert page.locator("#commits td .chip").all_inner_texts() == ["good", "quick", "skipped", "first slow", "slow"]
    assert f"From A ({done.commits[2][:10]}) to B ({done.commits[4][:10]})" in page.inner_text("#changes")
    assert "20 * STEPS" in page.locator("#changes ins").first.inner_text()

    page.goto(f"/runs/{done.evaluation}")
    expect(page.locator("h1")).to_have_text("1 of 3 solutions correct")
    solutions = cells(page.locator("#solutions tbody tr"))
    assert [(each[0].split()[0], each[1][:3]) for each in solutions] == [
        ("right", "ok:"),
        ("wrong", "wro"),
        ("empty", "inv"),
    ]
    assert float(solutions[0][4]) > 0
    page.click("#solutions a:has-text('wrong answer')")
    expect(page.locator(":target")).to_contain_text("wrong.py")

    page.goto(f"/runs/{done.profile}")
    assert {"time", "bound", "hottest"} <= set(page.locator("#profiles .lines dt").all_inner_texts())
    expect(page.locator("#profiles")).to_contain_text("chain.c:")

    page.goto(f"/runs/{done.command}")
    expect(page.locator("h1")).to_have_text("The command exited with status 3")
    assert page.locator("pre.output").all_inner_texts() == ["100% <b>done</b>", "careful"]


def test_the_matrix_marks_the_fastest_device(lab, page):
    results = lab.farm.run("op:relu", on=["cpu", "opencl"], sizes={"n": 1000}, samples=3, warmup=1)
    page.goto(f"/runs/{results.run}")
    quickest = min(results, key=lambda each: each.timing.median_s)
    expect(page.locator("#matrix a", has_text="fastest device")).to_have_attribute("href", f"#job-{quickest.job}")
    expect(page.locator("#matrix a", has_text=" the fastest")).to_have_count(1)


def test_filters_forgive_and_history_has_only_what_was_timed(lab, page):
    cancelled = page.locator("tr", has_text=lab.done.cancelled)
    assert cancelled.locator(".chip").all_inner_texts() == ["1 cancelled"]
    for name, typed in {"benchmark": "chai", "user": "ad", "branch": "TRUNK", "label": "Pull"}.items():
        page.fill(f"[name={name}]", typed)
    page.click("button:text-is('Filter')")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text(lab.done.regression)

    page.click("nav >> text=History")
    names = page.locator("#names a").all_inner_texts()
    assert ("Chain" in names, {"never timed", "right", "wrong"} & set(names)) == (True, set())
    page.fill("[name=name]", "chai n=256")
    page.keyboard.press("Enter")
    expect(page.locator("article h3").first).to_have_text("Chain n=256")


@pytest.mark.usefixtures("running")
def test_a_busy_device_names_its_job(page):
    page.goto("/devices")
    cpu, opencl = (page.locator(f"tr[data-key='lab-1/{each}']") for each in ("cpu:0", "opencl:0"))
    expect(cpu).to_contain_text("holder us=0, for Ada")
    expect(opencl).to_contain_text("holder us=0, for Ada, on lab-1/cpu:0")
    expect(opencl).to_contain_text("Shares its hardware with lab-1/cpu:0")
    cpu.get_by_role("link").click()
    expect(page.locator("#unfinished")).to_contain_text("holder")


def test_a_page_updates_around_what_its_viewer_is_doing(lab, page, running, tmp_path):
    row = page.locator("tr", has_text=lab.done.wrong)
    row.locator("small").select_text()
    selected = page.evaluate("getSelection().toString()")
    expect(page.locator("tr", has_text=running.id)).to_contain_text("0 of 1")
    assert page.evaluate("getSelection().toString()") == selected == f"run · {lab.done.wrong}"

    row.get_by_role("link").focus()
    broken = write_waiter(tmp_path)
    (tmp_path / "waiter.ll").write_text("oops")
    later = lab.farm.submit(broken, on=["cpu", "nowhere"], sizes={"us": [1, 2]}, wait_for_device=500)
    expect(page.locator("tr", has_text=later.id)).to_be_visible()
    expect(row.get_by_role("link")).to_be_focused()

    running.release()
    page.goto(f"/runs/{later.id}")
    page.click("#failures summary:text-is('2 jobs')")
    later.cancel()
    expect(page.locator("h1")).to_have_text("2 failed, 2 cancelled of 4 jobs")
    expect(page.locator("#failures li").first).to_be_visible()
    expect(page.locator("#pulse")).to_have_count(0)


def test_a_running_commands_page_follows_its_output_and_keeps_a_selection(lab, page, tmp_path, open_path):
    program = f"""if True:
        import os, time
        for gate, lines in (("more", range(20000)), ("end", range(20000, 21000))):
            print(*(f"line {{at}}" for at in lines), sep="\\n", flush=True)
            while not os.path.exists("{open_path}/" + gate):
                time.sleep(0.1)
    """
    run = lab.farm.submit_exec([sys.executable, "-c", program], folder=tmp_path, on="cpu").run
    try:
        page.goto(f"/runs/{run.id}")
        output, is_at_end = page.locator(".output"), "it => it.scrollTop + it.clientHeight >= it.scrollHeight - 1"
        expect(output).to_contain_text("line 19999")
        expect(page.locator("h1")).to_have_text("The command hasn't ended")
        assert output.evaluate(is_at_end)
        output.evaluate("""({firstChild: text}) => {
            const at = text.data.indexOf("line 19990");
            getSelection().setBaseAndExtent(text, at, text, at + 10);
        }""")
        (open_path / "more").touch()
        expect(output).to_contain_text("line 20999")
        assert (page.evaluate("getSelection().toString()"), output.evaluate(is_at_end)) == ("line 19990", True)
        shown = page.request.get(page.url).text()
        assert f">{output.text_content()}</pre>" in shown
    finally:
        run.cancel()


def test_several_searches_have_a_table_of_winners(lab, page, tmp_path):
    searches = lab.farm.tune(write_sleeper(tmp_path, [1000, 20_000]), sizes={"n": [4, 8]}, on="cpu", margin=0.5)
    page.goto(f"/runs/{searches[0].study}")
    assert page.locator("#winners code").all_inner_texts() == ["-D US=1000"] * 2
    page.click("#winners a >> nth=1")
    expect(page.locator(":target h2")).to_contain_text("sleeper n=8")


def test_every_page_suits_a_phone(lab, page, tmp_path):
    done = lab.done
    page.set_viewport_size(PHONE)
    waiting = lab.farm.submit(write_waiter(tmp_path), on="nowhere", wait_for_device=500)
    for path in ("/", "/queue", f"/runs/{waiting.id}"):
        page.goto(path)
        expect(page.locator(".reason")).to_contain_text("waiting for a device that matches")
        assert page.locator(".reason").bounding_box()["width"] > 0.7 * PHONE["width"]
    waiting.cancel()
    reports = done.search.study, done.bisection.study, done.regression, done.evaluation, done.profile, done.command
    for path in ("/devices", "/workers", "/runs", "/baselines", *(f"/runs/{each}" for each in reports)):
        page.goto(path)
        assert not overflows(page), path
    for tab in page.locator(".bar nav a").all():
        expect(tab).to_be_in_viewport(ratio=1)

    runs = [lab.farm.run("op:sum", sizes={"rows": 1, "n": 8}, **QUICK).run for _ in range(20)]
    page.goto("/history?name=sum")
    boxes = [each.bounding_box() for each in page.locator("a.point").all()]
    assert (len(boxes), min(min(each["width"], each["height"]) for each in boxes) >= FINGER) == (20, True)
    assert not overflows(page)
    page.touchscreen.tap(boxes[-1]["x"] + 2, boxes[-1]["y"] + 2)
    expect(page).to_have_url(f"/runs/{runs[-1]}")


def test_health_follows_drains(lab, page, tmp_path):
    page.goto("/")
    expect(page.locator("#health b")).to_have_text("Good")
    lab.cluster.admin.drain("build-1")
    (tmp_path / "k.c").write_text("void k(void) {}")
    (tmp_path / "k.toml").write_text('[[launch]]\nsource = "k.c"\nentry = "k"\nargs = []')
    run = lab.farm.submit(tmp_path / "k.toml", **QUICK)
    expect(page.locator("#health b")).to_have_text("No usable builder")
    expect(page.locator("#queue")).to_contain_text("kfarm undrain build-1")
    lab.cluster.admin.drain("lab-1")
    expect(page.locator("#health b")).to_have_text("All drained")
    for name in ("build-1", "lab-1"):
        lab.cluster.admin.undrain(name)
    expect(page.locator("#health b")).to_have_text("Good")
    assert [each.status for each in run.wait()] == ["ok"]


def test_an_open_page_rides_out_a_failover(lab, page, running):
    page.goto(f"/runs/{running.id}")
    expect(page.locator("#unfinished")).to_contain_text("lab-1/cpu:0")
    page.evaluate("window.loadedOnce = true")
    (leader := lab.cluster.leader()).kill()
    lab.cluster.leader(but=leader)
    running.release()
    expect(page.locator("h1")).to_have_text("1 job passed")
    assert page.evaluate("window.loadedOnce")
    page.goto(f"/runs/{lab.done.search.study}")
    expect(page.locator("h1")).to_have_text("The winner is STEPS=1 ROUNDS=5")

    page.goto("/")
    lab.cluster.leader().kill()
    expect(page.locator("#pulse")).to_have_text("no contact")
    lab.cluster.fill(f"--dashboard={lab.url.removeprefix('https://')}")
    expect(page.locator("#pulse")).to_have_text("live")
