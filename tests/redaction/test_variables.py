"""Which environment variables hold a secret."""

import pytest

from seqlane._redaction import secrets_in

OPAQUE = "Zq7madeUp3Value9forTests4Xk2"


@pytest.mark.parametrize(
    "variable",
    [
        "AUTH_PROVIDER=openai",
        "auth_provider_2=auth0-eu",
        "AUTH_WHATEVER=openai",
        "AUTH_USER=alice-smith",
        "AUTH_DOMAIN=abc123def456.example.com",
        "AUTH_MODE=service_account",
        "AUTH_HEADER=X-Api-Key",
        "TOKEN_URL=https://example.com/oauth2/token",
        "TOKEN_URL_EU=https://abc123def456.example.com/token",
        "TOKEN_ENCODING=cl100k_base",
        "TOKEN_LIMIT=128000",
        "OPENAI_API_KEY_FILE=/tmp/tmpab12cd34/key",
        "OPENAI_API_KEY_SOURCE=keyring",
        "SECRET_MANAGER_PROJECT=my-project-123",
        "SECRET_REF=openai",
        "MAX_TOKENS_OUTPUT=128000",
        "PASSWORD_HASH_ITERATIONS=600000",
        "TLS_KEY=/etc/ssl/private/Server2024/hostKey01",
        "SECRETS_BACKEND=hashicorp",
        "KEY_VAULT_REGION=westeurope",
        "PASSWORD_HASHER=argon2",
        "CREDENTIAL_HELPER=manager",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/app/account.json",
        "SSH_KEY=~/.ssh/id_ed25519",
        "USE_TOKEN=enabled",
        "DB_AUTH=kerberos",
    ],
)
def test_a_variable_that_is_only_about_a_secret_is_not_masked(variable):
    assert secrets_in(dict([variable.split("=", 1)])) == []


@pytest.mark.parametrize(
    "variable",
    [
        "OPENAI_API_KEY=plainwords",
        "OPENAI_API_KEY_2=plainwords",
        "API_KEY_EU=plainwords",
        "PASSWORD_ADMIN=swordfish",
        "REDIS_AUTH=swordfish",
        "AUTH_PROVIDER_SECRET=swordfish",
        "AUTH_PROVIDER_TOKEN_EU=swordfish",
        "TOKEN_GITHUB=hunter2",
        f"TOKEN_PROVIDER_A={OPAQUE}",
        f"AUTH_HEADER=Bearer {OPAQUE}",
        f"SECRET_ID={OPAQUE}",
        f"AWS_SECRET_ACCESS_KEY=/{OPAQUE}/K7MDENG",
        f"AWS_SECRET_ACCESS_KEY=/k/{OPAQUE}7MDENG",
    ],
)
def test_a_variable_that_holds_a_secret_is_found(variable):
    name, value = variable.split("=", 1)
    assert secrets_in({name: value}) == [value]
