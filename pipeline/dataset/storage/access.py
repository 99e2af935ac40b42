"""What to tell someone whom Google Cloud turns away."""

import re

from pipeline.errors import Failure


class NotSignedIn(Failure):
    def __str__(self) -> str:
        return (
            f"Google Cloud has no valid credentials for you ({self.args[0]}). "
            "Sign in with: gcloud auth application-default login"
        )


def account_in(message: str) -> str | None:
    """The account that one of Google's error messages names."""
    found = re.search(r"[\w.+-]+@[\w-]+\.[\w.-]*\w", message)
    return found[0] if found else None


def member(account: str | None) -> str:
    """The account as IAM spells it."""
    kind = "serviceAccount" if (account or "").endswith(".gserviceaccount.com") else "user"
    return f"{kind}:{account or 'YOUR_EMAIL'}"


def grant_bucket(bucket: str, account: str | None, role: str = "objectAdmin") -> str:
    return (
        f"gcloud storage buckets add-iam-policy-binding gs://{bucket} "
        f"--member={member(account)} --role=roles/storage.{role}"
    )
