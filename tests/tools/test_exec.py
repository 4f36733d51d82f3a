"""`kfarm exec` on the CPU, as a user runs it."""

import json
import os
import signal
import socket
import stat

import psutil
import pytest

import kernelfarm as kf
from tests.support.processes import finish, kfarm, start_kfarm, wait_until

pytestmark = [pytest.mark.needs("git"), pytest.mark.usefixtures("farm")]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(farm, folder, script, program="sh", **options):
    """Return the result, and all that it printed."""
    printed = bytearray()
    options = {"on": "cpu", "folder": folder, "on_output": lambda _, data: printed.extend(data), **options}
    return farm.exec([program, "-c", script], **options), printed.decode()


def shell(script, *options):
    return "exec", "--on", "cpu", *options, "--", "sh", "-c", script


def test_its_streams_its_arguments_and_its_status_are_the_commands(project):
    script = 'printf "%s|" "$@" "$GREETING"; echo oops >&2; exit 7'
    done = kfarm(*shell(script, "--env", "GREETING=a=b"), "sh", "two words", "$(id)", "--on", cwd=project)
    assert (done.returncode, done.stdout, done.stderr) == (7, "two words|$(id)|--on|a=b|", "oops\n")
    assert "two words|$(id)" in kfarm("show", "last").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (shell("kill -SEGV $$"), 139, "SIGSEGV"),
        (shell("sleep 100", "--timeout", "0.3"), 124, "Raise --timeout"),
        (("exec", "--on", "cpu", "--", "no-such-program"), 127, "no such command"),
        (shell("true", "--devices", "2"), 125, "no server has 2 GPUs"),
        (shell("true", "--fetch", "../up"), 2, "inside the folder"),
        (shell("true", "--send", "missing"), 2, "no such file"),
        (("exec", "--on", "all", "--", "true"), 2, "runs once"),
    ],
)
def test_each_other_ending_has_a_status_and_a_reason(project, arguments, status, says):
    done = kfarm(*arguments, cwd=project)
    assert (done.returncode, says in done.stderr) == (status, True), done.stderr


def test_json_keeps_standard_output_to_itself(project):
    done = kfarm(*shell("echo hello", "--json"), cwd=project)
    (result,) = json.loads(done.stdout)["results"]
    assert (done.stderr, result["command"]["exit_status"], result["timing"]) == ("hello\n", 0, None)
    assert "Run that again" in kfarm("rerun", "last").stderr


@pytest.mark.parametrize("is_checkout", [False, True])
def test_the_copy_honours_gitignore(farm, project, is_checkout):
    files = {".gitignore": "\ufeff*.key\r\nbuild/\r\n!kept.key\r\n", "src/.gitignore": "/local\n"}
    write(project, files | dict.fromkeys(["a.key", "kept.key", "build/x", "src/local", "src/é b.c", "local"], ""))
    if is_checkout:
        assert os.system(f"git init -q '{project}'") == 0
    found = run(farm, project, "find . -type f")[1].splitlines()
    assert sorted(found) == ["./.gitignore", "./kept.key", "./local", "./src/.gitignore", "./src/é b.c"]
    found = run(farm, project, "find . -type f", send=["a.key", "src"])[1].splitlines()
    assert sorted(found) == ["./a.key", "./src/.gitignore", "./src/é b.c"]


def test_a_link_travels_as_a_link_and_a_script_stays_executable(farm, project):
    write(project, {"go": "#!/bin/sh\ncat inner; cat outer", "data": "in ", "../secret": "out"})
    (project / "go").chmod(0o755)
    (project / "inner").symlink_to(project / "data")
    (project / "outer").symlink_to("../secret")
    assert run(farm, project, "./go 2>/dev/null")[1] == "in "


def test_empty_folders_arrive_unless_they_are_ignored(farm, project):
    write(project, {".gitignore": "*.csv\nbuild/", "results/old.csv": "", "build/deep/x": ""})
    (project / "a/b").mkdir(parents=True)
    assert sorted(run(farm, project, "find . -type d")[1].split()) == [".", "./a", "./a/b", "./results"]


@pytest.mark.parametrize("clock_s", [1e9, 4e9])
def test_files_keep_the_order_of_their_times_whatever_the_clients_clock(farm, project, clock_s):
    for at, name in enumerate("bca"):
        write(project, {name: ""})
        os.utime(project / name, (clock_s + 60 * at,) * 2)
    assert run(farm, project, "sleep 0.05; touch new; ls -tr")[1].split() == ["b", "c", "a", "new"]


def test_what_comes_back_is_older_than_a_source_that_was_edited_meanwhile(farm, project):
    started = farm.submit_exec(["touch", "built"], folder=project, fetch=["built"], on="cpu")
    started.run.wait()
    write(project, {"source": ""})
    started.finish(print)
    assert (project / "built").stat().st_mtime_ns < (project / "source").stat().st_mtime_ns


def test_a_script_can_signal_a_group_of_its_own_and_use_git(farm, project):
    script = "timeout 0.1 sleep 60; echo $?; git init -q && echo end"
    result, printed = run(farm, project, script)
    assert (result.ok, printed.split()[0], printed.split()[-1]) == (True, "124", "end"), printed


def test_the_home_folder_is_not_sent_unasked(project):
    done = kfarm(*shell("true"), cwd=project, env={"HOME": str(project)})
    assert (done.returncode, "--send" in done.stderr) == (2, True)


def test_output_comes_while_it_runs_and_ctrl_c_ends_all_of_it(farm, project):
    process = start_kfarm(*shell("setsid sh -c 'setsid sleep 987.25 & wait' & echo started; wait"), cwd=project)
    assert process.stdout.readline() == "started\n"
    everyone = psutil.process_iter
    wait_until(lambda: any(each.info["cmdline"] == ["sleep", "987.25"] for each in everyone(["cmdline"])))
    process.send_signal(signal.SIGINT)
    assert finish(process).returncode == 130
    assert run(farm, project, "true")[0].ok
    assert not any(each.info["cmdline"] == ["sleep", "987.25"] for each in everyone(["cmdline"]))


def test_output_past_what_is_streamed_arrives_whole(farm, project):
    result, printed = run(farm, project, "seq 2500000")
    assert result.ok
    assert printed == "".join(f"{number}\n" for number in range(1, 2_500_001))


def test_named_files_come_back_even_after_a_failure(farm, project):
    write(project, {"same.txt": "1", "changed.txt": "1"})
    script = "mkdir -p out/deep; echo a >out/deep/a; echo 2 >changed.txt; touch unnamed tool; chmod +x tool; false"
    result, _ = run(farm, project, script, fetch=["out/", "*.txt", "tool", "nothing*"])
    assert sorted(each.name for each in project.rglob("*")) == ["a", "changed.txt", "deep", "out", "same.txt", "tool"]
    assert ((project / "changed.txt").read_text(), os.access(project / "tool", os.X_OK)) == ("2\n", True)
    assert (result.status, result.warnings) == ("crashed", ("--fetch nothing* matched no file.",))


def test_a_file_that_was_edited_meanwhile_or_never_sent_is_kept(farm, project):
    write(project, {".gitignore": "ignored", "ignored": "mine", "sent": "old"})
    started = farm.submit_exec(["sh", "-c", "echo new | tee sent ignored"], folder=project, fetch=["."], on="cpu")
    write(project, {"sent": "mine"})
    result = started.finish(lambda *_: None)
    for name in ("sent", "ignored"):
        assert [(project / each).read_text() for each in (name, f"{name}.{started.run.id}")] == ["mine", "new\n"]
    assert len(result.warnings) == 2


def test_an_earlier_commands_file_is_replaced_until_it_is_edited(farm, project):
    write(project, {".gitignore": "out*"})
    for text in "12":
        assert run(farm, project, f"printf {text} >out", fetch=["out"])[0].warnings == ()
    assert (project / "out").read_text() == "2"
    write(project, {"out": "mine"})
    run(farm, project, "printf 3 >out", fetch=["out"])
    assert (project / "out").read_text() == "mine"


def test_nothing_lands_outside_the_folder_or_in_gits_files(farm, project):
    (outside := project.parent / "outside").mkdir()
    (project / "away").symlink_to(outside)
    script = "rm away; mkdir -p away .git/hooks; touch away/x .git/hooks/pre-commit; ln -s /etc/hostname link"
    result, _ = run(farm, project, script, fetch=["."])
    assert (list(outside.iterdir()), [each.name for each in project.iterdir()]) == ([], ["away"])
    assert len(result.warnings) == 2


@pytest.mark.needs("cc")
def test_it_can_build_and_run_a_program_and_use_python(farm, project):
    write(project, {"a.c": 'int puts(const char *); int main(void) { puts("built"); }'})
    python = "import multiprocessing, numpy; print(multiprocessing.Pool(2).map(abs, [-1]), numpy.ones(2).sum())"
    script = f"cc a.c && cp -p a.out b && tar cf t b && tar xf t && ./b && timeout 60 python -c '{python}'"
    assert run(farm, project, script)[1] == "built\n[1] 2.0\n"


@pytest.mark.needs("sandbox")
def test_it_is_in_the_sandbox(farm, project):
    (private := project.parent / "private").write_text("secret")
    private.chmod(0o600)
    before = private.stat()
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(name := f"\0kfarm-test-{os.getpid()}")
        unix.listen()
        script = f"""if True:
            import os, socket
            for attempt in (
                lambda: open({str(private)!r}),
                lambda: open({str(project / "new")!r}, "w"),
                lambda: open("/proc/{os.getpid()}/cmdline"),
                lambda: open(f"/proc/{{os.getppid()}}/environ"),
                lambda: open("/proc/self/root{private}"),
                lambda: os.kill({os.getpid()}, 0),
                lambda: os.kill(os.getppid(), 0),
                lambda: os.killpg({os.getpgid(0)}, 0),
                lambda: os.kill(-1, 0),
                lambda: socket.create_connection({tcp.getsockname()!r}),
                lambda: socket.socket(socket.AF_UNIX).connect({name!r}),
                lambda: open("/proc/self/status"),
            ):
                try:
                    attempt()
                    print("allowed")
                except OSError:
                    print("refused")
            os.symlink({str(private)!r}, "link")
            os.chmod("link", 0o777)
            os.utime("link", (0, 0))"""
        assert run(farm, project, script, "python")[1].split() == ["refused"] * 11 + ["allowed"]
    after = private.stat()
    assert (stat.S_IMODE(after.st_mode), after.st_mtime_ns) == (0o600, before.st_mtime_ns)


def test_a_string_is_no_list_of_words(farm, project):
    with pytest.raises(kf.UsageError, match="list of strings"):
        farm.exec("make bench", folder=project)


def test_a_terminal_gets_only_text(project):
    leader, follower = os.openpty()
    process = start_kfarm(*shell(r"printf 'a\033]0;title\007b\rc'"), cwd=project, stdout=follower)
    assert finish(process).returncode == 0
    shown = os.read(leader, 1000)
    assert (b"\033]" in shown, shown.endswith(b"b\rc")) == (False, True)
    for each in (leader, follower):
        os.close(each)


def test_its_output_and_its_files_can_be_fetched_later(project):
    kfarm(*shell("echo said; echo made >out", "--fetch", "out"), cwd=project)
    assert kfarm("show", "last", "-o", "later", cwd=project).returncode == 0
    assert sorted(each.read_text() for each in (project / "later").rglob("*") if each.is_file()) == [
        "",
        "made\n",
        "said\n",
    ]
