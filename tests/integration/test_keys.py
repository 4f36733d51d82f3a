"""A folder of keys, and changing tokens, certificates and the CA of a farm that is in use."""

import shutil
import ssl
import stat

import pytest

import kernelfarm as kf
from kernelfarm_tracker.access.certificates import own_identity
from kernelfarm_tracker.access.key_folder import FILES, read_tokens, write_keys
from tests.support.cluster import Cluster
from tests.support.processes import kfarm, kfarm_json
from tests.support.replicas import Replicas


def test_keys_are_private_and_never_overwritten(tmp_path):
    keys = tmp_path / "keys"
    assert kfarm("keys", keys).returncode == 0
    made = {path.name: path.read_bytes() for path in keys.iterdir()}
    assert sorted(made) == ["admin.token", "builder.token", "ca-key.pem", "ca.pem", "device.token"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (keys, *keys.iterdir())} == {0o700, 0o600}
    assert "never overwritten" in kfarm("keys", keys).stderr
    (keys / "device.token").unlink()
    assert write_keys(keys) == ["device.token"]
    assert [name for name in made if made[name] != (keys / name).read_bytes()] == ["device.token"]
    (keys / "ca.pem").unlink()
    with pytest.raises(kf.UsageError, match="never overwritten"):
        write_keys(keys)
    assert (keys / "ca-key.pem").read_bytes() == made["ca-key.pem"]


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({}, "has no keys"),
        ({"admin.token": "hunter2"}, "32 to 512 characters"),
        ({"admin.token": "a" * 40, "device.token": "a" * 40}, "the same token as admin.token"),
    ],
)
def test_a_bad_folder_is_refused(tmp_path, files, says):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(kf.UsageError, match=says):
        read_tokens(tmp_path)


def test_tokens_in_a_mounted_secret_are_listed_revoked_and_replaced(tmp_path):
    write_keys(real := tmp_path / "secret/..data")
    for name in FILES:
        (real.parent / name).symlink_to(f"..data/{name}")
    old = {role: (real / f"{role}.token").read_text() for role in ("admin", "device", "builder")}

    def role_of(token):
        with kf.connect(cluster.url, token=token, ca=real / "ca.pem") as farm:
            return farm.access.whoami().role

    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        tracker = cluster.tracker("--keys", real.parent)
        assert [role_of(token) for token in old.values()] == list(old)
        listed = kfarm_json("token", "list", "--data", cluster.data)["tokens"]
        assert sorted(each["name"] for each in listed) == sorted(old)
        kfarm_json("token", "revoke", old["builder"], "--data", cluster.data)
        (real / "device.token").write_text(new := "made by some other secret manager".replace(" ", "-") + "\n")
        tracker.terminate()
        tracker.wait()
        cluster.tracker("--keys", real.parent)
        assert (role_of(new), role_of(old["admin"])) == ("device", "admin")
        for role, says in (("device", "not one of this tracker's"), ("builder", "has been revoked")):
            with pytest.raises(kf.FarmError, match=says):
                role_of(old[role])
        assert sorted(path.name for path in real.parent.iterdir()) == sorted(["..data", *FILES])
        assert not {"ca.pem", "ca-key.pem", "admin.token"} & {path.name for path in cluster.data.iterdir()}


def test_a_renewed_certificate_is_taken_up_with_no_restart(tmp_path):
    first, second = (own_identity(tmp_path / "issuer", ["127.0.0.1"]) for _ in range(2))
    (cert := tmp_path / "cert.pem").write_bytes(first.chain)
    (key := tmp_path / "key.pem").write_bytes(first.key)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", int(cluster.url.rpartition(":")[2]))).encode()

    with Cluster(tmp_path / "cluster", secure=True) as cluster:
        cluster.tracker("--cert", cert, "--key", key)
        login = {"token": (cluster.data / "admin.token").read_text(), "ca": tmp_path / "issuer/ca.pem"}
        with kf.connect(cluster.url, **login) as before, kf.connect(cluster.url, **login) as after:
            assert before.devices() == []
            cert.write_bytes(second.chain)
            assert served() == first.chain, "half of a pair was taken up"
            key.write_bytes(second.key)
            assert (served(), before.devices(), after.devices()) == (second.chain, [], [])


@pytest.mark.needs("postgresql")
def test_the_ca_is_replaced_one_replica_at_a_time(tmp_path, postgres):
    with Replicas(tmp_path / "cluster", postgres.new_database(), f"file://{tmp_path}/blobs", 2) as cluster:
        keys, token = cluster.keys, cluster.token("admin")
        shutil.copytree(keys, old := tmp_path / "old")
        write_keys(new := tmp_path / "new")
        cluster.fill()

        def restart(url):
            cluster.replicas[url].terminate()
            cluster.replicas[url].wait()
            assert both.access.whoami().role == "admin"
            cluster.fill()

        # Naming the next CA takes one replica, and from then on either may sign.
        (keys / "ca.pem").write_text((old / "ca.pem").read_text() + (new / "ca.pem").read_text())
        both = cluster.connect(token)
        restart(cluster.urls[0])
        assert both.access.create_token("user").line.rpartition("base64:")[2].count(",") == 1
        shutil.copy(new / "ca-key.pem", keys)
        for url in reversed(cluster.urls):
            restart(url)
        shutil.copy(new / "ca.pem", keys)
        restart(cluster.urls[0])

        assert cluster.connect(token).devices() == []
        stale = cluster.launch("--keys", old)
        with (
            kf.connect(cluster.url, token=token, ca=old / "ca.pem") as farm,
            pytest.raises(kf.FarmError, match="didn't sign"),
        ):
            farm.devices()
        assert (stale.wait(120), "--reset-ca" in stale.log.read_text()) == (3, True)

        # With no overlap, a replica that is left with the last CA can't take over.
        resetting = cluster.launch("--keys", old, "--reset-ca")
        cluster.wait_for_log(resetting, "standing by")
        resetting.terminate()
        resetting.wait()
        (leader := cluster.leader()).terminate()
        (standby,) = set(cluster.replicas.values()) - {leader}
        assert (standby.wait(60), "the same --keys" in standby.log.read_text()) == (3, True)
