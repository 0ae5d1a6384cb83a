"""Replicas and HAProxy on loopback. As in a cluster, they differ by address and share the ports."""

import os
import random
import re
import shutil
import socket
import struct
import subprocess
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, UDPServer
from threading import Thread
from urllib.request import ProxyHandler, build_opener

import pytest
from conftest import BIN

import tensord as td

# Debian puts it in a folder that only root has on the path.
HAPROXY = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
needs_haproxy = pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")

# This process's own part of loopback, so that several can run side by side.
NETWORK = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
PROXIES = 101, 102, 103
# Below those that the kernel hands out.
PORT, METRICS_PORT, PEERS_PORT, HTTP_PORT = 20051, 20052, 20053, 20054


def haproxy_is_at_least(version):
    return HAPROXY and not subprocess.call([HAPROXY, "-cc", f"version_atleast({version})"])


def wait_for(condition):
    for _ in range(1200):
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("it did not happen within a minute")


def get(host, path):
    with build_opener(ProxyHandler({})).open(f"http://{host}:{METRICS_PORT}{path}") as reply:
        return reply.read().decode()


def metric(host, name, label=""):
    """The sum over the series that have this label."""
    found = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", get(host, "/metrics"), re.M)
    return sum(float(value) for labels, value in found if label in labels)


class Dns(BaseRequestHandler):
    """Answers every question for IPv4 addresses with the server's `hosts`."""

    def handle(self):
        query, channel = self.request
        question = query[12 : query.index(0, 12) + 5]
        hosts = list(self.server.hosts()) if question[-4:-2] == b"\0\1" else []
        reply = query[:2] + struct.pack("!5H", 0x8180, 1, len(hosts), 0, 0) + question
        for host in hosts:
            reply += struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host)
        channel.sendto(reply, self.client_address)


class Cluster:
    def __init__(self, stack, deploy, folder, *flags, tls=True):
        self.stack, self.deploy, self.folder, self.flags = stack, deploy, folder, flags
        self.secrets = deploy / "secrets"
        self.token = (self.secrets / "token").read_text().strip()
        self.ca = tls and self.secrets / "ca.crt"
        self.replicas, self.proxies, self.hosts = {}, {}, []

    def launch(self, command, env, **options):
        process = subprocess.Popen(command, env=os.environ | env, **options)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def add_replica(self, number):
        host = f"{NETWORK}.{number}"
        flags = [f"--listen={host}:{PORT}", f"--metrics-listen={host}:{METRICS_PORT}"]
        flags += [f"--tokens={self.secrets}/tokens", "--memory-limit=2GiB", *self.flags]
        flags += [f"--state-dir={self.folder}/state", f"--http-listen={host}:{HTTP_PORT}"]
        if self.ca:
            flags += [f"--tls-cert={self.secrets}/tls.crt", f"--tls-key={self.secrets}/tls.key"]
        self.replicas[host] = replica = self.launch(
            [BIN / "tensord", *flags], {"CUDA_VISIBLE_DEVICES": ""}, stdout=subprocess.PIPE
        )
        assert replica.stdout.readline().startswith(b"listening")
        if host not in self.hosts:
            self.hosts.append(host)
        return host

    def kill(self, host):
        self.replicas[host].kill()
        self.replicas[host].wait()

    def stop(self, host):
        self.replicas[host].terminate()
        assert self.replicas[host].wait() == 0

    def add_proxy(self, number, peers=(), order=iter, **variables):
        """`peers` are the numbers of all that share a table. `order` is that of DNS's answers."""
        host = f"{NETWORK}.{number}"
        dns = self.stack.enter_context(UDPServer(("127.0.0.1", 0), Dns))
        dns.hosts = lambda: order(self.hosts)
        Thread(target=dns.serve_forever, args=[0.02]).start()
        self.stack.callback(dns.shutdown)

        env = {"BIND": host, "PORT": str(PORT), "METRICS_PORT": str(METRICS_PORT)}
        env |= {"REPLICAS": "replicas.test", "NAMESERVER": f"127.0.0.1:{dns.server_address[1]}"}
        env["HTTP_PORT"] = str(HTTP_PORT)
        if self.ca:
            env["SECRETS"] = str(self.secrets)
        command = [HAPROXY, "-db", "-L", f"proxy{number}"]
        if peers:
            lines = ["peers proxies", f"bind {host}:{PEERS_PORT}", f"server proxy{number}"]
            lines += [f"server proxy{n} {NETWORK}.{n}:{PEERS_PORT}" for n in peers if n != number]
            (file := self.folder / f"peers{number}.cfg").write_text("\n".join(lines) + "\n")
            command += ["-f", file]
            env["PEERS"] = "1"
        command += ["-f", self.deploy / "helm/haproxy.cfg"]
        self.proxies[host] = self.launch(command, env | variables)
        return host

    def settle(self):
        """Waits until every proxy has found each running replica healthy, and no other."""
        # Once for gRPC, and once for REST.
        count = 2 * sum(replica.poll() is None for replica in self.replicas.values())
        checks = "haproxy_server_check_status", 'state="L7OK"'
        for host in self.proxies:
            wait_for(
                lambda host=host: (
                    metric(host, *checks) == metric(host, "haproxy_backend_active_servers") == count
                )
            )

    def connect(self, host, **options):
        return td.connect(f"{host}:{PORT}", **{"token": self.token, "tls": self.ca} | options)
