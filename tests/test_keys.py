import stat
import subprocess
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, generate_key, load_signing_key, verify_bundle
from solbench_repro.errors import InputError
from support.bundles import write_bundle
from support.problems import cli, program


def ssh_keygen(*arguments):
    command = [program("ssh-keygen"), *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("passphrase", ["", "pass phrase"])
@pytest.mark.parametrize("kind", ["-t ed25519", "-t ecdsa", "-t ecdsa -m PEM", "-t ecdsa -m PKCS8"])
def test_keys_from_ssh_keygen_sign(kind, passphrase, evaluation):
    ssh_keygen(*kind.split(), "-N", passphrase, "-f", "id")
    key = load_signing_key(Path("id"), lambda: passphrase)
    assert key.fingerprint == ssh_keygen("-l", "-f", "id.pub").split()[1]
    bundle = write_bundle(evaluation, key, Path("b.zip"))
    assert verify_bundle(bundle, Trust.signers(["id.pub"])).signer == key.fingerprint


def test_encrypted_ed25519_key_from_openssl():
    make = [
        "genpkey",
        "-algorithm",
        "ed25519",
        "-aes256",
        "-pass",
        "pass:secret",
        "-out",
        "key.pem",
    ]
    subprocess.run([program("openssl"), *make], check=True)
    assert load_signing_key(Path("key.pem"), lambda: "secret").fingerprint.startswith("SHA256:")
    with pytest.raises(InputError, match="passphrase is wrong"):
        load_signing_key(Path("key.pem"), lambda: "guess")


def test_file_of_several_openssh_keys():
    for kind in ("rsa", "ecdsa", "ed25519"):
        ssh_keygen("-t", kind, "-N", "", "-f", kind)
    ssh_keygen("-N", "", "-t", "ed25519", "-f", "revoked")
    lines = [
        Path(f"{name}.pub").read_text().strip() for name in ("rsa", "ecdsa", "ed25519", "revoked")
    ]
    text = f"# the lab\n{lines[0]}\n\nlab@example.org {lines[1]}\n{lines[2]}\n# {lines[3]}"
    Path("lab.keys").write_text(text, newline="\r\n")
    signers = {load_signing_key(Path(name)).fingerprint for name in ("ecdsa", "ed25519")}
    assert Trust.signers(["lab.keys"]).fingerprints == signers
    with pytest.raises(InputError, match="neither an Ed25519 nor a P-256"):
        load_signing_key(Path("rsa"))


def test_keys_in_the_wrong_place():
    generate_key(Path("key"))
    with pytest.raises(InputError, match="is a private key"):
        Trust.signers(["key"])
    with pytest.raises(InputError, match="not a private key"):
        load_signing_key(Path("key.pub"))
    with pytest.raises(InputError, match="whole fingerprint"):
        Trust.signers(["SHA256:abc"])


def test_keygen_keeps_its_key_private_and_never_overwrites():
    fingerprint = cli("keygen", "key", expect=0).stdout.strip()
    assert stat.S_IMODE(Path("key").stat().st_mode) == 0o600
    assert Trust.signers(["key.pub"]).accepts(fingerprint)
    assert "already exists" in cli("keygen", "key", expect=2).stderr
    assert load_signing_key(Path("key")).fingerprint == fingerprint
    assert cli("keygen", "key", "--force", "--p256", expect=0).stdout.strip() != fingerprint


def test_encrypted_key_needs_its_passphrase():
    cli("keygen", "key", "--encrypt", env={"SOLBENCH_REPRO_KEY_PASSPHRASE": "secret"}, expect=0)
    assert Trust.signers(["key.pub"]).accepts(
        load_signing_key(Path("key"), lambda: "secret").fingerprint
    )
    assert "SOLBENCH_REPRO_KEY_PASSPHRASE" in cli("run", "rmsnorm", "--key", "key", expect=2).stderr
