"""Compose's and Helm's files, as far as they can be checked with no Docker engine or cluster."""

import re
import shutil
import stat
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from inference_support import affine, curl
from kubernetes_validate import ValidationError, validate
from onnx_models import save

from .cluster import HAPROXY, needs_haproxy

SECRETS = "tokens", "tls.crt", "tls.key", "ca.crt"
TOKENS = {"tokens": {"secret": "my-tokens"}}
INSECURE = TOKENS | {"insecure": True}
TLS = TOKENS | {"tls": {"secret": "my-tls", "name": "tensord.example"}}
EVERYTHING = TLS | {
    "gpus": 2,
    "flags": {"max-tensors": 10_000_000, "grow-windows": True, "max-lease": "2h"},
    "drainSeconds": 600,
    "preload": {"volume": {"persistentVolumeClaim": {"claimName": "weights"}}},
    "models": {"volume": {"nfs": {"server": "files", "path": "/models"}}, "path": "live"},
    "autoscaling": {"enabled": True},
    "maxUnavailable": "25%",
    "imagePullSecrets": [{"name": "pull"}],
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "proxy": {"replicas": 3},
    "service": {"type": "LoadBalancer", "port": 443, "annotations": {"internal": "true"}},
}


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def output(result):
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode()


@pytest.fixture
def compose(deploy, run):
    """The services of a profile."""
    need("docker-compose")

    def call(profile):
        command = "docker-compose", "-f", deploy / "compose.yaml", "--profile", profile, "config"
        services = yaml.safe_load(output(run(*command)))["services"]
        # Version 1 lists those of other profiles too.
        return {name: x for name, x in services.items() if profile in x.get("profiles", [profile])}

    return call


@pytest.mark.parametrize(
    "profile, names", [("cpu", {"cpu"}), ("gpu", {"gpu"}), ("scaled", {"replica", "proxy"})]
)
def test_each_profile_is_confined_and_monitored(compose, deploy, profile, names):
    services = compose(profile)
    assert services.keys() == names | {"prometheus"}
    assert all(x["read_only"] and x["cap_drop"] == ["ALL"] for x in services.values())
    (job,) = yaml.safe_load((deploy / "prometheus.yml").read_text())["scrape_configs"]
    for name in names:
        assert services[name]["networks"]["default"]["aliases"] == job["dns_sd_configs"][0]["names"]
    assert sum("ports" in services[name] for name in names) == 1


def test_composes_variables_are_the_servers(compose, run, env, tmp_path):
    assert compose("cpu")["cpu"]["environment"].get("TENSORD_PRELOAD") is None
    env["TENSORD_PRELOAD"] = env["PRELOAD_MOUNT"] = str(tmp_path)
    server = compose("cpu")["cpu"]
    assert server["environment"]["TENSORD_PRELOAD"] == str(tmp_path)
    assert str(server["volumes"]).count(str(tmp_path)) == 2
    known = re.findall(r"Env:(\w+)", output(run("tensord", "--help")))
    assert server["environment"].keys() <= set(known)


@pytest.mark.parametrize("profile, name", [("gpu", "gpu"), ("scaled", "replica")])
def test_compose_mounts_the_models_and_publishes_rest(compose, env, tmp_path, profile, name):
    env["TENSORD_MODELS"] = env["MODELS_MOUNT"] = str(tmp_path)
    env["PUBLISH_HTTP"] = "127.0.0.1:8123"
    services = compose(profile)
    server, front = services[name], services.get("proxy", services[name])
    assert server["environment"]["TENSORD_MODELS"] == str(tmp_path)
    assert str(server["volumes"]).count(str(tmp_path)) == 2
    port = server["environment"]["TENSORD_HTTP_LISTEN"].partition(":")[2]
    assert any(port in str(entry) and "8123" in str(entry) for entry in front["ports"])
    assert front is server or front["environment"]["HTTP_PORT"] == port


@pytest.mark.parametrize("profile, name", [("cpu", "cpu"), ("gpu", "gpu"), ("scaled", "replica")])
def test_composes_tokens_travel_only_with_tls(compose, profile, name):
    assert compose(profile)[name]["environment"].keys() >= {"TENSORD_TOKENS", "TENSORD_TLS_CERT"}


def test_composes_gpu_server_can_keep_its_kernels(compose):
    server = compose("gpu")["gpu"]
    assert server["environment"]["XDG_CACHE_HOME"] in str(server["volumes"])


@pytest.mark.parametrize("profile, name", [("cpu", "cpu"), ("gpu", "gpu"), ("scaled", "replica")])
def test_composes_servers_keep_the_images_state_in_a_volume(compose, deploy, profile, name):
    dockerfile = (deploy / "Dockerfile").read_text()
    (folder,) = re.findall(r"TENSORD_STATE_DIR=(\S+)", dockerfile)
    assert f"\nVOLUME {folder}\n" in dockerfile
    assert folder in str(compose(profile)[name]["volumes"])


def test_prometheus_accepts_its_file(deploy, run):
    need("promtool")
    assert "SUCCESS" in output(run("promtool", "check", "config", deploy / "prometheus.yml"))


@pytest.fixture
def up(deploy, run, env, tmp_path):
    """Runs `up` in a new clone, with a `docker` that only notes its arguments in `calls`."""
    shutil.copytree(deploy, tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    docker = tmp_path / "docker"
    line = "$TENSORD_PRELOAD $* [$PRELOAD_MOUNT] [$TENSORD_MODELS] [$MODELS_MOUNT]"
    docker.write_text(f'#!/bin/sh\necho "{line}" >>{tmp_path}/calls\n')
    docker.chmod(0o755)
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    return lambda *arguments: run("deploy/up", *arguments)


def test_what_up_prints_connects_to_a_server_with_its_secrets(up, compose, serve, run, tmp_path):
    commands = "\n".join(re.findall(r"^  (.*)", output(up()), re.M))
    variables = {
        name: value.replace("/run", f"{tmp_path}/deploy")
        for name, value in compose("cpu")["cpu"]["environment"].items()
        if value
    }
    port = serve("--http-listen=127.0.0.1:0", **variables).address.partition(":")[2]
    commands = commands.replace("localhost:50051", f"localhost:{port}")
    assert "drain-time" in output(run("bash", "-ec", commands))
    refused = run("bash", "-ec", commands.replace("TENSORD_TOKEN", "UNUSED"))
    assert b"needs a token" in refused.stderr


def test_secrets_are_private_random_and_kept(up, deploy, run, tmp_path):
    output(run("bash", "-c", "umask 077; deploy/up secrets"))
    folder = tmp_path / "deploy/secrets"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert all((folder / name).stat().st_mode & stat.S_IROTH for name in SECRETS)
    made = {name: (folder / name).read_text() for name in SECRETS}
    assert all((deploy / "secrets" / name).read_text() != made[name] for name in SECRETS)
    output(up())
    assert {name: (folder / name).read_text() for name in SECRETS} == made
    output(run("git", "init"))
    assert "secrets" not in output(run("git", "status", "--untracked-files=all"))


def test_up_replaces_the_other_profiles(up, env, tmp_path):
    (tmp_path / "weights").mkdir()
    env["TENSORD_PRELOAD"] = "weights"
    output(up("scaled"))
    *_, remove, start = (tmp_path / "calls").read_text().splitlines()
    assert "rm --stop --force cpu gpu [" in remove
    assert start.startswith(f"{tmp_path}/weights ") and "--profile scaled up" in start


def test_up_mounts_the_models_and_no_folder_twice(up, env, tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "live").symlink_to("v1")
    assert "REST" not in output(up())
    env["TENSORD_MODELS"] = "live"
    assert "REST is at https://localhost:8000/v2" in output(up())
    assert (tmp_path / "calls").read_text().endswith(f"[] [{tmp_path}/live] [{tmp_path}]\n")
    env["TENSORD_PRELOAD"] = "live"
    output(up())
    assert (tmp_path / "calls").read_text().endswith(f"[{tmp_path}] [{tmp_path}/live] []\n")


def test_up_refuses_mistakes_before_it_starts_anything(up, env, tmp_path):
    assert b"Usage" in up("sacled").stderr
    output(up("secrets"))
    (tmp_path / "deploy/secrets/tls.key").unlink()
    assert b"tls.key is missing" in up().stderr
    env["TENSORD_PRELOAD"] = "nowhere"
    assert b"nowhere is not a folder" in up().stderr
    assert not (tmp_path / "calls").exists()


@pytest.fixture
def helm(run):
    need("helm")
    command = "helm", "template", "tensord", ROOT / "deploy/helm", "--values=-"
    return lambda values: run(*command, stdin=yaml.dump(values).encode())


@pytest.fixture
def render(helm):
    """The chart's objects, by kind and name."""
    return lambda values: {
        (x["kind"], x["metadata"]["name"]): x for x in yaml.safe_load_all(output(helm(values))) if x
    }


def pod(objects, kind):
    (found,) = (x for x in objects.values() if x["kind"] == kind)
    return found["spec"]["template"]


@pytest.mark.parametrize("version", ["1.30", "1.37"])
@pytest.mark.parametrize("values", [INSECURE, TLS, EVERYTHING], ids=["plain", "tls", "everything"])
def test_the_chart_fits_kubernetes_schemas(render, values, version):
    objects = render(values)
    assert len(objects) >= 10
    for x in objects.values():
        assert validate(x, version, strict=True) == version


def test_a_misspelt_field_would_be_caught(render):
    objects = render(TLS | {"tolerations": [{"operater": "Exists"}]})
    with pytest.raises(ValidationError, match="operater"):
        validate(objects["Deployment", "tensord-replica"], "1.30", strict=True)


@pytest.mark.parametrize(
    "values, cause",
    [
        ({}, "there is no default token"),
        (TOKENS | {"tls": {"secret": "my-tls"}}, "tls.name must be"),
        (TOKENS, "would travel in the clear"),
        (TOKENS | {"insecure": "false"}, "insecure"),
        (TLS | {"replicsa": 2}, "replicsa"),
        (TLS | {"replicas": 101}, "replicas"),
        (TLS | {"flags": {"drain-time": "1m"}}, "flags.drain-time is the chart's"),
        (TLS | {"flags": {"insecure": True}}, "flags.insecure is the chart's"),
    ],
)
def test_bad_values_are_refused(helm, values, cause):
    result = helm(values)
    assert result.returncode and cause in result.stderr.decode()


def test_values_reach_the_replicas(render):
    objects = render(EVERYTHING)
    spec = pod(objects, "Deployment")["spec"]
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert spec["terminationGracePeriodSeconds"] > EVERYTHING["drainSeconds"]
    assert {"name": "preload"} | EVERYTHING["preload"]["volume"] in spec["volumes"]
    assert {"name": "models"} | EVERYTHING["models"]["volume"] in spec["volumes"]
    target = objects["HorizontalPodAutoscaler", "tensord-replica"]["spec"]["scaleTargetRef"]
    assert "replicas" not in objects[target["kind"], target["name"]]["spec"]


def replica(objects):
    (container,) = pod(objects, "Deployment")["spec"]["containers"]
    return container


def variables(container):
    return {x["name"]: x["value"] for x in container["env"]}


def test_the_server_is_insecure_only_if_the_values_say_so(render):
    assert "--insecure" in replica(render(INSECURE))["args"]
    assert "--insecure" not in replica(render(TLS))["args"]


def test_a_replica_sees_only_the_gpus_that_it_asks_for(render):
    assert variables(replica(render(TLS)))["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "NVIDIA_VISIBLE_DEVICES" not in variables(replica(render(EVERYTHING)))


def test_a_replica_with_a_gpu_can_keep_its_kernels(render):
    container = replica(render(EVERYTHING))
    mount = {"name": "cache", "mountPath": variables(container)["XDG_CACHE_HOME"]}
    assert mount in container["volumeMounts"]


def test_the_replicas_share_a_claim_unless_they_are_given_a_volume(render):
    objects = render(TLS)
    claim = objects["PersistentVolumeClaim", "tensord-state"]
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    volume = {"name": "state", "persistentVolumeClaim": {"claimName": "tensord-state"}}
    assert volume in pod(objects, "Deployment")["spec"]["volumes"]
    assert "--state-dir=/state" in replica(objects)["args"]
    assert {"name": "state", "mountPath": "/state"} in replica(objects)["volumeMounts"]

    objects = render(TLS | {"state": {"volume": {"emptyDir": {}}}})
    assert ("PersistentVolumeClaim", "tensord-state") not in objects
    assert {"name": "state", "emptyDir": {}} in pod(objects, "Deployment")["spec"]["volumes"]


def test_the_charts_flags_start_a_server(render, deploy, serve, ctl, env, tmp_path):
    container = replica(render(EVERYTHING))
    ctl("run", "identity", "[1, 2]", "-o", "w.npy")
    folders = {"tokens": deploy / "secrets", "tls": deploy / "secrets", "preload": tmp_path}
    save(affine(), tmp_path / "models/live/affine.onnx")
    folders |= {"models": tmp_path / "models", "cache": tmp_path, "state": tmp_path / "state"}
    flags = [flag for flag in container["args"] if "listen=" not in flag]
    for mount in container["volumeMounts"]:
        flags = [x.replace(f"={mount['mountPath']}", f"={folders[mount['name']]}") for x in flags]
    server = serve(*flags, "--http-listen=127.0.0.1:0")
    env["TENSORD_SERVER"] = server.address
    env["TENSORD_TLS_CA"] = f"{deploy}/secrets/ca.crt"
    env["TENSORD_TOKEN_FILE"] = f"{deploy}/secrets/token"
    assert "max-tensors: 10000000" in ctl("info")
    assert "[2, 4]" in ctl("run", "add", "@shared/w", "@shared/w")
    token = (deploy / "secrets/token").read_text().strip()
    options = "--cacert", env["TENSORD_TLS_CA"], "--oauth2-bearer", token
    assert curl(f"https://{server.http}/v2/models/affine/ready", *options).status == 200


def test_the_chart_routes_rest_from_its_service_to_the_replicas(render):
    objects = render(EVERYTHING)
    (proxy,) = pod(objects, "StatefulSet")["spec"]["containers"]
    service = objects["Service", "tensord"]["spec"]
    assert {"name": "http", "port": 8000, "targetPort": "http"} in service["ports"]
    port = variables(proxy)["HTTP_PORT"]
    assert {"name": "http", "containerPort": int(port)} in proxy["ports"]
    policy = objects["NetworkPolicy", "tensord-proxy"]["spec"]
    assert {"port": "http"} in policy["ingress"][0]["ports"]
    assert f"--http-listen=0.0.0.0:{port}" in replica(objects)["args"]


@needs_haproxy
@pytest.mark.parametrize("values", [INSECURE, EVERYTHING], ids=["plain", "everything"])
def test_haproxy_accepts_the_charts_files(render, deploy, run, env, tmp_path, values):
    objects = render(values)
    (container,) = pod(objects, "StatefulSet")["spec"]["containers"]
    env |= {x["name"]: x["value"].replace("/tls", f"{deploy}/secrets") for x in container["env"]}
    in_cluster = r"([\w-]+)\.default\.svc\.cluster\.local"
    files = objects["ConfigMap", "tensord-proxy"]["data"]
    for name in re.findall(in_cluster, f"{files['peers.cfg']} {env['REPLICAS']}"):
        assert objects["Service", name]["spec"]["publishNotReadyAddresses"]
    for name, text in files.items():
        (tmp_path / name).write_text(re.sub(in_cluster, "127.0.0.1", text))
    arguments = [Path(x).name for x in container["args"][1:]]
    result = run(HAPROXY, "-c", "-L", "tensord-proxy-1", *arguments)
    assert (result.returncode, result.stderr) == (0, b"")
