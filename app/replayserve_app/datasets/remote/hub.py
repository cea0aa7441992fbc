"""Files in a repository of the Hugging Face Hub."""

from functools import partial
from typing import Any

from huggingface_hub import HfApi, HfFileSystem, constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers

from .files import Listing, RemoteFile
from .web import Web


def list_files(url: str) -> Listing:
    hub: Any = HfFileSystem(skip_instance_cache=True)  # its results' types differ between releases
    try:
        place = hub.resolve_path(url.partition("://")[2].rstrip("/"))
        repo, kind, inner = place.repo_id, place.repo_type, place.path_in_repo
    except (ValueError, NotImplementedError, AttributeError):  # a bucket has no repo_id
        raise FileNotFoundError("a dataset's URL is hf://datasets/OWNER/NAME[@REVISION][/PATH]") from None
    # Every file comes from one commit, even if the branch moves meanwhile.
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    commit = HfApi().repo_info(repo, repo_type=kind, revision=place.revision, timeout=timeout).sha
    root = f"{constants.REPO_TYPES_URL_PREFIXES.get(kind, '')}{repo}@{commit}"
    web, files = Web(build_hf_headers()), []
    for name, found in hub.find(f"{root}/{inner}".rstrip("/"), detail=True).items():
        info = found or hub.info(name)  # older releases give no details of a single file
        path = name.removeprefix(f"{root}/")
        read = partial(web.read, hf_hub_url(repo, path, repo_type=kind, revision=commit), None)
        version = info.get("blob_id") or commit
        files.append(RemoteFile(path.removeprefix(inner).removeprefix("/"), info["size"], version, read))
    return files
