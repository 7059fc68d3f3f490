"""Asking the Hugging Face Hub for something, with its failures in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from charter.data_prep.errors import CharterError


class NotDownloaded(CharterError):
    """This machine lacks it, though nothing is known to be wrong with it."""


@contextmanager
def asking_the_hub(failure: str) -> Iterator[None]:
    """`failure` opens the message of any error."""
    from huggingface_hub import constants  # Slow to import, and local files have no use for it.

    try:
        yield
    except Exception as error:  # The Hub client raises its own errors, its HTTP library's and OSError.
        if refusal := _refusal(error):
            raise CharterError(f"{failure}: {refusal}") from None
        cause = " ".join(str(error).split())
        if constants.HF_HUB_OFFLINE:
            cause = f"the Hub is switched off, and {constants.HF_HUB_CACHE} lacks it. Run `charter fetch` first."
        raise NotDownloaded(f"{failure}: {cause}") from None


def _refusal(error: BaseException) -> str | None:
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RepositoryNotFoundError

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if isinstance(error, GatedRepoError):
        return f"it is gated. Ask for access on its page, and {log_in}."
    # The Hub answers 401 for a name that it does not have, which its client recognises at https addresses only.
    unknown = isinstance(error, HfHubHTTPError) and error.response.status_code == 401
    if unknown and "Invalid credentials" in str(error):
        return f"it refuses your token. To replace it, {log_in}."
    if unknown or isinstance(error, RepositoryNotFoundError):
        return f"nothing there has that name. Check the spelling or, if it is private, {log_in}."
    return _refusal(error.__cause__) if error.__cause__ else None
