"""What the tests know of the state folder, from docs/storage.md."""

import hashlib

from remote import Remote

SESSION = "a-session-to-be-kept"


def join(server, device="cpu", **options):
    return Remote(server.address, device, **{"session": SESSION} | options)


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def folder_of(state, session=SESSION, tenant=""):
    return state / "v1" / digest(tenant) / digest(session)


def file_of(state, name):
    return folder_of(state) / f"{digest(name)}.safetensors"


def tensor_files(state):
    try:
        return list(state.rglob("*.safetensors"))
    except FileNotFoundError:  # A folder has gone meanwhile.
        return tensor_files(state)
