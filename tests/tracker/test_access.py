"""TLS, tokens and roles, on a tracker with its default settings."""

import asyncio
import hashlib
import shlex
import ssl
import stat
import subprocess
from unittest.mock import AsyncMock

import pytest

import kernelfarm as kf
from kernelfarm.model.access import TokenRole
from kernelfarm.model.command import Command
from kernelfarm.model.job import Job
from kernelfarm.model.overview import Context
from kernelfarm.model.result import Status
from kernelfarm.model.studies import Conclusion
from kernelfarm.model.tasks import Outcome, Toolchain, WorkerInfo
from kernelfarm.transport import wire
from kernelfarm.v1 import access_pb2, blobs_pb2, farm_pb2, records_pb2, worker_pb2
from kernelfarm_tracker.access.certificates import own_identity
from kernelfarm_tracker.access.keyring import Caller, Keyring, new_token
from kernelfarm_tracker.refusal import RefusalError
from kernelfarm_tracker.store.changes import Changes
from tests.support.cluster import Cluster
from tests.support.jobs import TIMING, builder, offer, product, server
from tests.support.kernels import assert_passes, run_one, write_waiter
from tests.support.processes import descendants, finish, kfarm, kfarm_json, start_kfarm, wait_until
from tests.support.proxy import Proxy
from tests.support.raw import Raw, code_of

ROLES = ("user", "device", "builder", "admin")
EMPTY = hashlib.sha256(b"").hexdigest()
NO_RUN = farm_pb2.RunId(run="none")
# Each call: a request, what that gives a caller who is let in, and who is, beside an admin.
CALLS = {
    "Farm.Submit": (farm_pb2.SubmitRequest(), "INVALID_ARGUMENT", "user"),
    "Farm.Watch": (farm_pb2.WatchRequest(run="none"), "NOT_FOUND", "user"),
    "Farm.Cancel": (NO_RUN, "NOT_FOUND", "user"),
    "Farm.GetJobs": (farm_pb2.GetJobsRequest(run="none"), "NOT_FOUND", "user"),
    "Farm.ListDevices": (farm_pb2.ListDevicesRequest(), "OK", "user"),
    "Farm.GetStatus": (farm_pb2.GetStatusRequest(), "OK", "user"),
    "Records.GetRun": (NO_RUN, "NOT_FOUND", "user"),
    "Records.ListRuns": (records_pb2.ListRunsRequest(), "OK", "user"),
    "Records.Conclude": (records_pb2.ConcludeRequest(study="none"), "NOT_FOUND", "user"),
    "Records.GetConclusion": (NO_RUN, "OK", "user"),
    "Records.GetExcerpt": (records_pb2.GetExcerptRequest(digest="0" * 64), "OK", "user"),
    "Records.GetHistory": (records_pb2.GetHistoryRequest(), "OK", "user"),
    "Records.SaveBaseline": (records_pb2.SaveBaselineRequest(), "INVALID_ARGUMENT", "user"),
    "Records.GetBaseline": (records_pb2.BaselineName(name="none"), "NOT_FOUND", "user"),
    "Records.ListBaselines": (records_pb2.ListBaselinesRequest(), "OK", "user"),
    "Records.DeleteBaseline": (records_pb2.BaselineName(name="none"), "NOT_FOUND", "user"),
    "Workers.Work": ([worker_pb2.Report()], "INVALID_ARGUMENT", "device builder"),
    "Blobs.FindMissing": (blobs_pb2.Digests(), "OK", "user device builder"),
    "Blobs.Upload": ([blobs_pb2.Chunk(digest=EMPTY, last=True)], "OK", "user device builder"),
    "Blobs.Download": (blobs_pb2.Digests(digests=["0" * 64]), "NOT_FOUND", "user device builder"),
    "Access.WhoAmI": (access_pb2.WhoAmIRequest(), "OK", "user device builder"),
    "Access.CreateToken": (access_pb2.CreateTokenRequest(), "INVALID_ARGUMENT", ""),
    "Access.ListTokens": (access_pb2.ListTokensRequest(), "OK", ""),
    "Access.RevokeToken": (access_pb2.TokenId(id="none"), "NOT_FOUND", ""),
    "Access.SetQuota": (access_pb2.Quota(user="someone"), "OK", ""),
    "Access.SetDrained": (access_pb2.Drain(name="none"), "NOT_FOUND", ""),
}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("access") / "cluster", secure=True) as cluster:
        cluster.tracker()
        yield cluster


def waiting_run(farm, tmp_path, **options):
    return farm.submit(write_waiter(tmp_path), on="absent", wait_for_device=600, **options)


def test_the_table_has_every_call():
    modules = (access_pb2, blobs_pb2, farm_pb2, records_pb2, worker_pb2)
    services = [service for module in modules for service in module.DESCRIPTOR.services_by_name.values()]
    assert set(CALLS) == {f"{service.name}.{method.name}" for service in services for method in service.methods}


@pytest.mark.parametrize("who", [*ROLES, "nobody", "a guess", "revoked"])
def test_every_call_against_every_role(secure, who):
    token = secure.token(who) if who in ROLES else {"nobody": None, "a guess": "kfarm_00000000_" + "0" * 64}.get(who)
    if who == "revoked":
        made = secure.admin.create_token("admin")
        token = secure.admin.revoke(made.token.id) and made.secret
    with Raw(secure, token) as raw:
        got = {name: code_of(raw.method(name), request) for name, (request, _, _) in CALLS.items()}
    refused = "PERMISSION_DENIED" if who in ROLES else "UNAUTHENTICATED"
    assert got == {
        name: own if who in (*roles.split(), "admin") else refused for name, (_, own, roles) in CALLS.items()
    }


@pytest.mark.parametrize(
    ("role", "info"),
    [
        ("builder", server("a", offer("0"))),
        ("device", builder()),
        ("builder", WorkerInfo("i", "b", "builder", offers=(offer("0"),))),
        ("device", WorkerInfo("i", "d", "device-server", toolchains=(Toolchain("c", "gcc"),))),
    ],
)
def test_a_worker_can_offer_only_what_its_role_does(secure, role, info):
    with Raw(secure, secure.token(role)) as raw:
        hello = worker_pb2.Report(hello={"worker": wire.encode(info)})
        assert code_of(raw.method("Workers.Work"), [hello]) == "PERMISSION_DENIED"


def test_a_worker_cannot_report_on_a_task_that_it_does_not_hold_even_under_the_holders_name(secure, tmp_path):
    farm, info = secure.connect(), builder("twin", language="llvm")
    with Raw(secure, secure.token("builder")) as holder, Raw(secure, secure.token("builder", "other")) as other:
        honest = holder.work(info)
        run = farm.submit_build(write_waiter(tmp_path), "llvm")
        fence = honest.wait_for("builds")[0].fence
        thief = other.work(info, held=[fence])
        thief.report(Outcome(fence=fence, product=product()), Outcome(fence=fence, timing=TIMING))
        assert fence in thief.wait_for("stop")
        thief.wait_for("acknowledged")
        honest.report(Outcome(fence=fence, status=Status.COMPILE_ERROR, message="the holder's"))
        assert [result.message for result in run.wait()] == ["the holder's"]
        again = farm.submit_build(write_waiter(tmp_path), "llvm")
        assert again.cancel() == 1, "the thief's product was cached"


def test_only_its_owner_or_an_admin_can_cancel_a_run_or_use_its_id(secure, tmp_path):
    ada, bob = (secure.connect(secure.token("user", name)) for name in ("ada", "bob"))
    first, second, own = waiting_run(ada, tmp_path), waiting_run(ada, tmp_path), waiting_run(bob, tmp_path)
    with pytest.raises(kf.FarmError, match="belongs to 'ada'"):
        bob.cancel(first.id)
    assert (ada.get("last").id, bob.get("last").id, bob.get(first.id).total) == (second.id, own.id, 1)
    with Raw(secure, secure.token("user", "bob")) as raw:
        jobs = raw.method("Farm.GetJobs")(farm_pb2.RunId(run=first.id)).jobs
        assert code_of(raw.method("Farm.Submit"), farm_pb2.SubmitRequest(run=first.id, jobs=jobs)) == "ALREADY_EXISTS"
    also_ada = secure.connect(secure.admin.create_token("user", "ada").secret)
    assert [also_ada.cancel(first.id), secure.connect(secure.token("admin")).cancel(second.id), own.cancel()] == [1] * 3


def test_revoking_or_expiring_ends_live_streams(secure, tmp_path):
    made = secure.admin.create_token("builder")
    worker = secure.builder("--name=revoked", env={"KFARM_TOKEN": made.secret})
    secure.admin.revoke(made.token.id)
    assert (worker.wait(60), "has been revoked" in worker.log.read_text()) == (3, True)
    assert "revoked" not in [each.name for each in secure.connect().status().workers]

    run = waiting_run(secure.connect(), tmp_path)
    watcher = secure.connect(secure.admin.create_token("user", lifetime_s=3).secret)
    with pytest.raises(kf.FarmError, match="has expired"):
        watcher.get(run.id).wait()
    assert run.cancel() == 1


def test_a_token_that_is_revoked_while_its_request_is_on_the_way_is_refused():
    async def story():
        token, secret = new_token(TokenRole.USER)
        keyring = Keyring(AsyncMock(changes=Changes()), {})
        await keyring.add(token, secret)
        caller = Caller(keyring.identify(secret))
        await keyring.revoke(token.id)
        with pytest.raises(RefusalError, match="revoked"), keyring.calling(caller):
            pass

    asyncio.run(story())


def test_quotas_and_priorities(secure, tmp_path):
    farm = secure.connect(secure.token("user", "cy"))
    with pytest.raises(kf.FarmError, match="allows a --priority up to 0"):
        waiting_run(farm, tmp_path, priority=1)
    secure.admin.set_quota("cy", jobs=2)
    assert "jobs=2 priority=5" in kfarm("quota", "cy", "--priority=5", "--data", secure.data).stdout
    run = waiting_run(farm, tmp_path, priority=5, sizes={"us": [1, 2]})
    with pytest.raises(kf.FarmError, match="3 unfinished jobs, and the quota of jobs is 2"):
        waiting_run(farm, tmp_path)
    assert [(each.user, each.priority) for each in farm.status(own_runs=True).runs] == [("cy", 5)]
    run.cancel()
    assert waiting_run(farm, tmp_path).cancel() == 1


def test_a_client_needs_the_right_ca_and_says_how_to_get_in(secure, tmp_path):
    own_identity(tmp_path, [])
    token, ca = {"KFARM_TOKEN": secure.token("user")}, ("--ca", secure.data / "ca.pem")
    tries = [
        (["--tracker", secure.url], token, "kfarm login"),
        (["--tracker", secure.url, "--ca", tmp_path / "ca.pem"], token, "didn't sign"),
        (["--tracker", secure.url.replace("grpcs", "grpc")], token, "write grpcs://"),
        (["--tracker", secure.url, *ca], {}, "needs a token"),
    ]
    started = [(start_kfarm("devices", *options, env=env), says) for options, env, says in tries]
    for done, says in ((finish(process), says) for process, says in started):
        assert (done.returncode, says in done.stderr) == (3, True), done.stderr
    assert kfarm_json("devices", "--tracker", secure.url, *ca, env=token)["devices"] == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"url": "grpc://farm.invalid", "token": "t"}, "in the clear"),
        ({"token": "t"}, "but no tracker"),
        ({"url": "farm.invalid", "token": "two words"}, "Copy it again"),
        ({"url": "farm.invalid", "ca": "base64:MIIB"}, "cut short"),
        ({"url": "farm.invalid", "ca": __file__}, "no certificate in PEM"),
    ],
)
def test_bad_credentials_are_refused_before_anything_is_sent(options, says):
    with pytest.raises(kf.UsageError, match=says):
        kf.connect(**options)


def test_from_nothing_to_a_timing_and_no_secret_is_left_about(tmp_path):
    laptop = {"env": {"KFARM_HOME": str(tmp_path / "laptop")}}
    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        tracker = cluster.tracker("--with-workers", grace=60)
        line = kfarm("token", "create", "--role=user", "--name=ada", "--expires=1d", "--data", cluster.data).stdout
        assert "as ada" in kfarm(*shlex.split(line)[1:], **laptop).stdout
        (result,) = kfarm_json("run", write_waiter(tmp_path), "--on=cpu", "--samples=1", **laptop)["results"]
        assert (result["status"], kfarm_json("status", **laptop)["runs"][0]["user"]) == ("ok", "ada")
        assert [token.name for token in cluster.admin.tokens()] == ["admin", "ada"]
        assert "That needs admin" in kfarm("token", "list", **laptop).stderr

        ada, admin = shlex.split(line)[4], (cluster.data / "admin.token").read_text().strip()
        files = [path for path in cluster.folder.rglob("*") if path.is_file() and path.name != "admin.token"]
        seen = [path.read_bytes() for path in files] + [
            str(each.environ()).encode() for each in descendants(tracker.pid)
        ]
        assert not [secret for secret in (ada, admin) for content in seen if secret[-32:].encode() in content]
        private = [*cluster.data.glob("*.pem"), *cluster.data.glob("*.token"), *cluster.data.glob("*.sqlite*")]
        assert {stat.S_IMODE(path.stat().st_mode) for path in (*private, tmp_path / "laptop/logins.json")} == {0o600}

        tracker.kill()
        tracker.wait()
        cluster.tracker("--reset-admin")
        assert kfarm_json("show", "last", **laptop)["results"] == [result]
        with pytest.raises(kf.FarmError, match="has been revoked"):
            cluster.connect(admin).devices()
        assert "Revoked the user token" in kfarm("token", "revoke", ada, "--data", cluster.data).stdout
        assert kfarm("devices", **laptop).returncode == 3
        assert "forgotten: 1" in kfarm("logout", **laptop).stdout


def test_workers_join_with_a_login_of_their_own(secure, tmp_path):
    home = {"KFARM_HOME": str(tmp_path)}
    assert "--role builder" in kfarm("builder", env=home).stderr
    for role in ("builder", "device"):
        kfarm_json(*shlex.split(secure.admin.create_token(role).line)[1:], env=home)
    assert "logged in as device and builder" in kfarm("status", "--tracker", secure.url, env=home).stderr
    workers = [
        secure.start(*each, "--name=joined", env=home) for each in (["builder"], ["device-server", "--backend=cpu"])
    ]
    assert_passes(run_one(secure.connect(), write_waiter(tmp_path), on="joined", wait_for_device=120))
    for worker in workers:
        worker.terminate()
    assert [worker.wait(60) for worker in workers] == [0, 0]
    wait_until(lambda: not secure.connect().devices())


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("ends_tls", ["the tracker", "a proxy"])
def test_an_operators_own_certificate(tmp_path, ends_tls):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    tls.set_alpn_protocols(["h2"])
    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        cluster.tracker(*(["--no-tls"] if ends_tls == "a proxy" else ["--cert", cert, "--key", key]), "--ca", cert)
        token = (cluster.data / "admin.token").read_text()
        with Proxy(cluster.url, tls=tls if ends_tls == "a proxy" else None) as proxy:
            with kf.connect(proxy.url, token=token, ca=cert) as farm:
                assert farm.access.whoami().role == "admin"
                assert "--ca base64:" in farm.access.create_token("user").line
            with kf.connect(proxy.url, ca=cert) as farm, pytest.raises(kf.FarmError, match="needs a token"):
                farm.devices()
            wrong_name = proxy.url.replace("localhost", "127.0.0.1")
            with kf.connect(wrong_name, token=token, ca=cert) as farm, pytest.raises(kf.FarmError, match="can't reach"):
                farm.devices()
        assert not (cluster.data / "ca.pem").exists()
    mismatched = kfarm("tracker", "--data", tmp_path / "other", "--listen=127.0.0.1:0", "--cert", cert, "--key", cert)
    assert (mismatched.returncode, "its unencrypted key" in mismatched.stderr) == (2, True)


def test_a_study_is_its_own_users(cluster):
    cluster.secure = True
    cluster.tracker()
    ada, bob = (cluster.connect(cluster.token("user", name)) for name in ("ada", "bob"))
    jobs, context = [Job("nothing", command=Command(("true",)))], Context("tune", study="5eed")
    run = ada._submitter.start(jobs, {}, context)
    with pytest.raises(kf.KernelfarmError, match="belongs to 'ada'"):
        bob._submitter.start(jobs, {}, context)
    for farm, headline in ((ada, "hers"), (bob, "his")):
        farm._records.conclude("5eed", Conclusion(headline))
    assert bob._records.conclusion(run.id).headline == "hers"
