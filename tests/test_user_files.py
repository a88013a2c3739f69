"""Which of a user's files are published, by a program, a solution or an archive."""

import base64
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from solbench_repro.bundle import Trust, load_signing_key, verify_bundle
from solbench_repro.campaign import plan_tasks
from solbench_repro.campaign.folder import open_folder
from solbench_repro.campaign.origins import Origin
from solbench_repro.campaign.results import CampaignResults
from solbench_repro.dataset import pack_solution
from solbench_repro.errors import InputError, MachineError
from solbench_repro.problem import Solution, load_problem, load_solution, private_keys
from solbench_repro.problem.languages import needed_languages
from solbench_repro.problem.missing_files import brought_along, missing_files
from solbench_repro.problem.private_keys import holds_private_key
from solbench_repro.problem.solution_files import as_first_released
from solbench_repro.problem.user_files import UserFolder, include_text
from solbench_repro.programs.sources import source_bytes
from solbench_repro.publish.inclusions import find_inclusions
from solbench_repro.reporting import SILENT
from support.problems import ROOT, in_process, write_problem, write_solution
from support.programs import write_program

pytestmark = pytest.mark.quick

RUN = "def run(x, weight):\n    return x @ weight\n"
KEY = ed25519.Ed25519PrivateKey.generate()


def exported(key, form=forms.PrivateFormat.PKCS8, encoding=forms.Encoding.PEM, password=None):
    lock = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
    return key.private_bytes(encoding, form, lock)


PEM = exported(KEY).decode()
LITTER = {
    "local.env": "TOKEN=litter",
    "settings.py": "TOKEN = 'litter'",
    "slurm-1.out": "litter",
    "server.pem": f"litter\n{PEM}",
    "notes.txt": "litter",
    ".env": "litter",
    "k.py~": "litter",
    "Makefile.bak": "litter",
    "a.out": "\x7fELF litter",
    "build/made.c": "litter",
    "tree/CMakeCache.txt": "litter",
    "tree/made.c": "litter",
    "env/pyvenv.cfg": "litter",
    "env/site.py": "litter",
    "CMakeFiles/id.c": "litter",
    "Makefile": "# CMAKE generated file: DO NOT EDIT!\nlitter",
    "cmake_install.cmake": "# Install script for directory: /litter",
}


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(folder)


def git(folder, *arguments):
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    settings += ["-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", folder, *settings, *arguments], check=True, capture_output=True)


def checkout(folder, files, ignored=""):
    git(write(folder, files | {".gitignore": ignored}), "init")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-m", "first")
    return Path(folder)


def taken(folder, *patterns):
    return set(UserFolder(Path(folder), *patterns).gather().files)


def kernel(choice):
    return load_solution(load_problem(write_problem("problem")), Path(choice))


def program(folder):
    return load_solution(load_problem(Path(folder)))


def test_programs_solutions_packs_and_archives_take_the_same_files():
    checkout("d", {"k.py": RUN, "tune.json": "{}", "gone.txt": ""}, "*.env\nsettings.py\n")
    write("d", LITTER | {"new.py": "#", "sub/CMakeLists.txt": "#", "go": "#!/bin/sh\n"})
    Path("d/gone.txt").unlink()
    Path("d/datasets").symlink_to(Path.cwd())
    meant = {"k.py", "tune.json", "new.py", "sub/CMakeLists.txt", "go"}
    assert set(kernel("d").files) == meant
    assert set(Solution.model_validate_json(pack_solution(Path("d"))).files) == meant
    assert set(find_inclusions([Path("d")], Path("a.zip"), SILENT)) == {
        f"files/d/{name}" for name in meant
    }
    assert set(program(write_program("d", {"k.py": RUN})).files) == meant


def test_outside_a_checkout_only_sources_and_build_files_are_taken():
    meant = {"a.CU": "", "config.h.in": "", "m/Makefile": "", "LICENSE": "", "bin/.keep": ""}
    assert taken(write("d", LITTER | meant | {"mesh.in": ""})) == {*meant, "settings.py"}


def test_the_list_takes_what_is_ignored_hidden_or_no_source():
    checkout("d", {"k.py": RUN, "old.py": ""}, "data/\n")
    files = ("data/a/x.bin", "data/.token", "t1.json", ".rc", "tree/CMakeCache.txt", "tree/x.h")
    write("d", dict.fromkeys((*files, "tree/y.h", "tree/t2.json"), "x"))
    lines = "\ufeff# mine\r\ndata/\r\n\r\nt?.json \r\n./.rc\r\ntree/x.h\r\n!old.py"
    write("d", {".solbenchinclude": lines})
    assert taken("d") == {"k.py", "data/a/x.bin", "t1.json", ".rc", "tree/x.h"}
    for line in ("absent.json", "../d/k.txt", "/etc/hostname"):
        with pytest.raises(InputError, match="matches no file"):
            taken(write("d", {".solbenchinclude": line}))


def test_a_list_of_any_names_gives_those_files():
    names = {"#a", "!b", " c", "d[1].txt", ":(e)", ".f/g", "build/h", "é f.txt"}
    checkout("d", {}, "*\n")
    write("d", dict.fromkeys(names, "x") | {".solbenchinclude": include_text(names)})
    assert taken("d") == names


def test_sources_narrows_and_only_its_files_are_named():
    checkout("d", {"a/t.txt": "", "b/t.txt": ""}, "*.o\nlocal.dat\n")
    write("d", dict.fromkeys(("a/x.c", "a/job.out", "m.dat", "local.dat", "x.o", ".ci/go.sh"), ""))
    assert taken("d", ["a"]) == taken("d", ["a/*"]) == {"a/t.txt", "a/x.c"}
    assert taken("d", ["*.dat", "x.o", ".ci"]) == {"m.dat", "x.o", ".ci/go.sh"}
    assert taken("d", ["*"], ["a"]) == {"b/t.txt"}


def test_each_file_is_judged_by_its_nearest_checkout():
    checkout("library", {"data.txt": ""}, "private.py\n")
    checkout("d", {"forced.txt": "", "out/forced.c": ""}, "*.txt\nout/\nclones/\n")
    git("d", "submodule", "add", str(Path("library").absolute()), "module")
    git("library", "worktree", "add", "../d/tree")
    shutil.copytree("library", "d/nested")
    shutil.copytree("library", "d/clones/one")
    inner = ("module", "tree", "nested")
    for folder in inner:
        write(f"d/{folder}", {"private.py": "", "job.log": "", "new.c": ""})
    write("d", {"out/made.c": "", "excluded.c": "", ".git/info/exclude": "excluded.c"})
    below = {f"{folder}/{name}" for folder in inner for name in ("data.txt", "new.c")}
    assert taken("d") == {"forced.txt", "out/forced.c", *below}
    assert taken("d/tree") == taken("d/module") == {"data.txt", "new.c"}


def test_a_folder_that_is_ignored_as_a_whole_is_in_no_checkout():
    checkout(".", {}, "scratch/\n")
    assert taken(write("scratch/d", {"k.py": RUN, "job.log": ""})) == {"k.py"}


def test_a_link_publishes_nothing_that_its_target_would_not():
    write("d", {"local.env": "x", "job.log": "x", ".token": "x", "real/a.c": ""})
    links = {"a.py": "local.env", "b.py": "job.log", "c.py": ".token", "ok.c": "real/a.c"}
    links |= {"alias": "real", "loop": ".", "nowhere": "absent", "up": ".."}
    checkout("e", {}, "*.env\n")
    shutil.copytree("e", "d", dirs_exist_ok=True)
    for name, target in links.items():
        Path("d", name).symlink_to(target)
    git("d", "add", "a.py", "b.py", "c.py")
    assert taken("d") == {"ok.c", "real/a.c", "alias/a.c"}


@pytest.mark.parametrize("target", ["../secret", "..", ".", "absent", "link.c"])
def test_a_bad_link_among_the_sources_is_refused_unless_it_is_excluded(target):
    Path("secret").write_text("key")
    (write_program("p") / "link.c").symlink_to(target)
    with pytest.raises(InputError, match=r"link\.c is a link that leaves"):
        program("p")
    assert list(program(write_program("p", exclude=["link.c"])).files) == ["run.sh"]


def test_a_checkout_runs_no_command_and_a_hooks_variables_do_not_count(monkeypatch):
    checkout("other", {"job.log": ""})
    write(checkout("d", {"a.txt": ""}), {"job.log": ""})
    git("d", "config", "core.fsmonitor", f"touch {Path('ran').absolute()}")
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path("other/.git/index").absolute()))
    assert taken("d") == {"a.txt"} and not Path("ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_checkout_counts_for_that_users_folder_alone():
    write(checkout("d", {"mine/a.txt": "", "mine/k.py": ""}, "b.py"), {"mine/b.py": ""})
    for path in (Path("d"), *Path("d").rglob("*")):
        os.chown(path, 65534, 65534)
    assert taken("d/mine") == {"a.txt", "k.py"}
    os.chown("d/mine", 0, 0)
    assert taken("d/mine") == {"k.py"}


def test_nothing_is_guessed_where_git_cannot_answer(monkeypatch):
    with pytest.raises(InputError, match="git cannot tell which files"):
        taken(write("moved", {".git": "gitdir: /absent", "k.py": RUN}))
    checkout("d", {"k.py": RUN})
    monkeypatch.setenv("PATH", "")
    with pytest.raises(MachineError, match="Install git"):
        kernel("d")
    assert list(kernel("d/k.py").files) == ["solution.py"]
    assert taken(write("plain", {"k.py": RUN})) == {"k.py"}


def test_a_programs_files_are_kept_byte_for_byte():
    kept = {"run.sh": b"#!/bin/sh\n", "a/data.bin": b"\xff\0", "crlf.c": b"x\r\n", "d/.keep": b""}
    built = {"stale.o": b"\x7fELF", "result.zip": b"PK\3\4", "out/.campaign/x": b"", "out/x.c": b""}
    checkout(write_program("p", kept | built | {"notes/a.c": b""}, exclude=["notes"]), {})
    assert source_bytes(program("p")) == kept
    assert program("p").spec.standalone.executable == ["run.sh"]


def test_too_much_is_refused_with_the_largest_file():
    with (write_program("p", sources=["*", "mesh.dat"]) / "mesh.dat").open("wb") as file:
        file.truncate(20 * 2**20)
    with pytest.raises(InputError, match=r"20 MiB.*largest are mesh\.dat"):
        program("p")


def test_a_kernel_takes_a_large_file_only_by_name_and_no_binary_one():
    readme = "import triton\nfrom torch.utils.cpp_extension import load\nload(...)"
    files = {"k.py": RUN, "big.csv": "1\n" * 2**20, "plot.png": b"\x89PNG\0", "README.md": readme}
    solution = kernel(checkout("d", files))
    assert set(solution.files) == {"k.py", "README.md"}
    assert solution.spec.languages == ["pytorch"] and not solution.builds_inline
    assert "big.csv" in kernel(write("d", {".solbenchinclude": "big.csv"})).files
    with pytest.raises(InputError, match=r"plot\.png is not UTF-8 text"):
        kernel(write("d", {".solbenchinclude": "plot.png"}))


def test_a_problems_files_do_not_become_its_solutions():
    assert list(kernel(checkout(write_problem("d"), {"k.py": RUN})).files) == ["k.py"]


def test_a_reviewers_copy_is_also_read_as_earlier_releases_read_it():
    write_program("p", {"run.sh": "#!/bin/sh", "README.md": "", ".env": "", "k.py": RUN})
    (earlier,) = as_first_released(load_problem(Path("p")), Path("p"))
    assert list(earlier.files) == ["README.md", "k.py", "run.sh"]
    (earlier,) = as_first_released(load_problem(write_problem("problem")), Path("p"))
    assert earlier.digest == kernel(write("d", {"k.py": RUN})).digest


def test_a_file_brings_what_is_listed_beside_it():
    write("d", {"k.py": RUN, "other.py": "", "tune.json": "{}", ".solbenchinclude": "tune.json"})
    assert set(kernel("d/k.py").files) == {"k.py", "tune.json"}


@pytest.mark.parametrize("choice", ["d", "d/k.py"])
def test_an_ignored_module_or_header_comes_only_by_name(choice):
    write(checkout("d", {"k.py": f"import local\n{RUN}"}, "local.*"), {"local.py": "TOKEN = 1"})
    assert "TOKEN" not in str(kernel(choice).files)
    assert "local.py" in kernel(write("d", {".solbenchinclude": "local.py"}) and choice).files
    code = '#include "local.h"\n#include "table.txt"\nextern "C" void run() {}'
    write(checkout("c", {"k.cu": code}, "local.*"), {"local.h": "TOKEN", "table.txt": "1,"})
    packed = pack_solution(Path(choice.replace("d", "c").replace(".py", ".cu")))
    assert set(Solution.model_validate_json(packed).files) == {"k.cu", "table.txt"}


@pytest.mark.parametrize("choice", ["d", "d/k.py"])
@pytest.mark.parametrize(
    ("code", "comes"),
    [
        ("if __name__ == '__main__':\n    import local", False),
        ("if '__main__' == __name__ and True:\n    from local import A", False),
        ("def main():\n    import local\nif __name__ == '__main__':\n    main()", False),
        ("def main():\n    import local\nmain()\nif __name__ == '__main__':\n    main()", True),
        ("def run(a, b):\n    import local\nif __name__ == '__main__':\n    run(1, 2)", True),
        ("if __name__ == '__main__':\n    pass\nelse:\n    import local", True),
        ("try:\n    import local\nexcept ImportError:\n    pass", True),
    ],
)
def test_a_module_that_only_the_script_imports_stays_out(choice, code, comes):
    write("d", {"k.py": f"{RUN}{code}", "local.py": "import deeper", "deeper.py": "A = 1"})
    files = kernel(choice).files
    assert ("local.py" in files, "deeper.py" in files) == (comes, comes)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("try:\n    import triton\nexcept ImportError:\n    triton = None", "pytorch"),
        ("try:\n    import fast\nexcept (OSError, ModuleNotFoundError):\n    pass", "pytorch"),
        ("with suppress(ImportError):\n    import triton.language", "pytorch"),
        ("if torch.cuda.is_available():\n    import triton", "pytorch"),
        ("if __name__ == '__main__':\n    from triton.testing import do_bench", "pytorch"),
        ("try:\n    import triton\nexcept ImportError:\n    raise OSError", "triton"),
        ("try:\n    import triton\nexcept KeyError:\n    pass", "triton"),
        ("try:\n    import triton\nexcept:\n    pass\n@triton.jit\ndef k(): ...", "triton"),
        ("def launch():\n    import triton", "triton"),
        ("import os, fast", "triton"),
        ("from cuda import tile", "cutile"),
    ],
)
def test_only_an_import_without_a_fallback_is_needed(code, language):
    write(".", {"k.py": f"{code}\n{RUN}", "fast.py": "import triton"})
    solution = kernel("k.py")
    assert needed_languages(solution) - {"pytorch"} == {language} - {"pytorch"}
    # Where Triton is installed, it is what runs.
    assert (solution.spec.languages == ["pytorch"]) == ("__main__" in code)


def test_a_file_that_a_command_reads_is_named_and_one_that_it_writes_is_not():
    read = {"in-1.dat", "in-2.dat", "my mesh.dat", "saved.json", "cfg/a.txt"}
    others = {"old.csv", "all.txt", "run.log", "o.json", "local.txt", ".token", "unnamed.txt"}
    script = "./run.sh --config=./cfg/a.txt run.log local.txt > all.txt; cp saved.json o.json"
    write_program(
        checkout("p", {}, "local.*"),
        dict.fromkeys(read | others, "x"),
        command=["sh", "-c", script, "in-{n}.dat", "my mesh.dat", "--out", "old.csv", ".token"],
        cases=[{"n": 1}, {"n": 2}],
        time={"google_benchmark": "o.json"},
    )
    assert set(program("p").files) == read


def test_every_usual_form_of_a_private_key_is_found():
    keys = [rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP384R1())]
    old = forms.PrivateFormat.TraditionalOpenSSL
    pems = [exported(key, password=word) for key in (KEY, *keys) for word in (None, b"x")]
    pems += [exported(key, old, password=word) for key in keys for word in (None, b"x")]
    pems += [exported(key, forms.PrivateFormat.OpenSSH) for key in (KEY, *keys)]
    body = base64.b64encode(bytes(range(48))).decode()
    armour = f"-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: 2\nComment: mine\n\n{body}\n"
    texts = [*(pem.decode() for pem in pems), armour]
    texts += [f"PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\n{body}\n"]
    for text in texts:
        lines = text.splitlines()
        saved = [
            f"a certificate\n{text}and more",
            text.replace("\n", "\r\n"),
            json.dumps({"private_key": text}).replace("/", "\\/"),
            json.dumps(json.dumps(text)),
            "".join(f'    "{line}\\n"\n' for line in lines),
            "".join(f"# {line}\n" for line in lines),
        ]
        assert all(holds_private_key(it.encode()) for it in saved), lines[0]
        assert holds_private_key(text.encode("utf-16"))
    others = [exported(key, encoding=forms.Encoding.DER) for key in (KEY, *keys)]
    others += [exported(key, old, forms.Encoding.DER) for key in keys]
    others += [b"client-key-data: " + base64.b64encode(pem) for pem in pems]
    others += [PEM.splitlines()[1].encode(), json.dumps({"kty": "EC", "d": "a" * 43}).encode()]
    assert all(map(holds_private_key, others))


def test_a_mention_of_a_key_is_none():
    begin, *_, end = PEM.splitlines()
    public = KEY.public_key().public_bytes(
        forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo
    )
    for text in (
        f'if text.startswith("{begin}"):\n    digest = "{"ab12" * 16}"',
        f'key = f"{begin}\\n{{body}}\\n{end}"',
        f"{begin}\n...\n{end}\n{public.decode()}",
        f"// {begin}\n{'/' * 80}\nint x;",
        base64.b64encode(public).decode(),
        Path(private_keys.__file__).read_text(),
        Path(__file__).read_text(),
    ):
        assert not holds_private_key(text.encode())


def test_a_key_is_refused_wherever_it_would_be_published(monkeypatch):
    code = f'{RUN}KEY = """{PEM}"""'
    write(".", {"lone.py": code, "imports.py": f"import lone\n{RUN}"})
    checkout(write_program("p"), {"k.py": RUN, "server.pem": f"certificate\n{PEM}"})
    monkeypatch.setattr(private_keys, "_CHUNK_BYTES", 50)
    for publish in (
        lambda: kernel("lone.py"),
        lambda: kernel("imports.py"),
        lambda: kernel(write_solution("s.json", {"kernel.py": code})),
        lambda: kernel("p"),
        lambda: program("p"),
        lambda: program(write_program("q", environment={"KEY": PEM})),
        lambda: find_inclusions([Path("p")], Path("a.zip"), SILENT),
        lambda: find_inclusions([Path("p/server.pem")], Path("a.zip"), SILENT),
    ):
        with pytest.raises(InputError, match="a private key"):
            publish()
    assert "server.pem" not in program(write("p", {".solbenchinclude": "!server.pem"})).files


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("src/a.c:1:10: fatal error: table.txt: No such file or directory", "src/table.txt"),
        ("fatal error: local.h: No such file or directory", "include/local.h"),
        ("make: *** No rule to make target 'my mesh.dat', needed by 'all'.", "my mesh.dat"),
        ("CMake Error at CMakeLists.txt:3 (configure_file):\n  File ./a.cfg does not", "a.cfg"),
        ("error: inputs/big.bin is unreadable", "inputs/big.bin"),
        ("ls: cannot open directory 'inputs': No such file or directory", "inputs"),
        ("ModuleNotFoundError: No module named 'local'", "local.py"),
        ("The inputs are wrong. ./bench exited with 1.", None),
        ("build/CMakeCache.txt: not found", None),
        ("<python>/lib/local.py, line 1, and /usr/a.cfg", None),
    ],
)
def test_a_failure_is_traced_to_the_file_that_was_left_out(message, wanted):
    checkout(write_program("p"), {"src/a.c": ""}, "local.*\ninputs/\n")
    names = ("src/table.txt", "include/local.h", "my mesh.dat", "a.cfg", "inputs/big.bin")
    write("p", dict.fromkeys((*names, "local.py", "build/CMakeCache.txt"), "x"))
    write("p", {"bench": "\x7fELF"})
    said = missing_files(program("p"), Path("p"), [SimpleNamespace(message=message, output="")])
    assert [line.partition("add the line ")[2] for line in said] == (
        [f"{wanted} to p/.solbenchinclude."] if wanted else []
    )
    if wanted:
        files = program(write("p", {".solbenchinclude": wanted})).files
        assert any(name.startswith(wanted) for name in files)


def test_the_remedy_fits_why_the_file_stayed_out():
    write("d", {"k.py": RUN, "w.bin": b"\0", "old.txt": "", ".solbenchinclude": "!old.txt"})
    write(".", {"far.txt": "", "near.txt": ""})
    Path("d/link.txt").symlink_to("../far.txt")
    for choice, name, words in (
        ("d", "w.bin", "save it as UTF-8 text"),
        ("d", "old.txt", "remove the entry that excludes it"),
        ("d/k.py", "link.txt", "copy what it is into d"),
        (write_solution("s.json", {"kernel.py": RUN}), "near.txt", "to the sources of s.json"),
    ):
        log = SimpleNamespace(message=f"No such file or directory: '{name}'", output="")
        (line,) = missing_files(kernel(choice), Path(choice), [log])
        assert words in line


def test_a_solution_says_what_it_brings_and_leaves():
    write("d", {"k.py": f"import a\n{RUN}", "a.py": "", "tune.json": "{}", ".env": ""})
    assert brought_along(kernel("d/k.py"), Path("d/k.py")) == ["k brings along a.py, k.py."]
    assert brought_along(kernel("d"), Path("d"))[1].startswith("It leaves out tune.json. To")


def test_try_names_the_data_file_that_a_kernel_was_without():
    code = "import pathlib\n(pathlib.Path(__file__).parent / 'tune.json').read_text()\n"
    write("d", {"k.py": code + RUN, "tune.json": "{}"})
    trying = ("try", write_problem("problem", sizes=(2,)), "--solution", "d", "--device", "cpu")
    assert "add the line tune.json to d/.solbenchinclude" in in_process(*trying, expect=1).stderr


def test_a_littered_checkout_gives_a_clean_campaign_report_and_archive():
    script = "#!/bin/sh\ncat time.txt\n"
    checkout(".", {}, "*.sh\n!p/run.sh")
    checkout(write_program("p", {"run.sh": script}), {"time.txt": "time 5\n"}, "settings.py")
    write("p", LITTER)
    said = in_process("run", "p", "--trials", 1, "--out", "out", expect=0).stderr
    assert "p brings along run.sh, time.txt." in said and "slurm-1.out" in said
    bundle = "out/bundles/p/p.zip"
    shown = in_process("show", bundle, "--source", "copy", expect=0).stdout
    assert "Sources  run.sh\n         time.txt\n" in shown
    assert program("copy/solution").digest == program("p").digest
    in_process("archive", "out", "--include", "p", "-o", "a.zip", expect=0)
    published = b"".join(it.read_bytes() for it in Path("out").rglob("*") if it.is_file())
    for path in (bundle, "a.zip"):
        with zipfile.ZipFile(path) as packed:
            published += b"".join(it.encode() + packed.read(it) for it in packed.namelist())
    assert b"files/p/time.txt" in published
    for private in ("TOKEN", "slurm-1.out", "server.pem", "PRIVATE KEY", str(Path.cwd())):
        assert private.encode() not in published


def test_a_campaigns_summary_names_no_private_file_and_no_host(key):
    checkout(write_program("p"), {"server.pem": PEM})
    assert "server.pem holds" in in_process("run", "p", "--out", "out", expect=1).stderr
    assert "server.pem" not in Path("out/summary.json").read_text()
    (task,) = tasks = plan_tasks(["p"])
    with open_folder(Path("far"), key) as folder:
        results = CampaignResults(folder, 1, Origin(), SILENT, "ada@box.example")
        results.add(task, MachineError("ada@box.example: lost box.example, as ada."))
    assert results.outcomes(tasks)[0].reasons == ["<user>@<host>: lost <host>, as <user>."]


def test_a_released_campaigns_paths_move_out_and_still_count():
    out = shutil.copytree(ROOT / "tests/formats/v2/campaign", Path("out"))
    bundle = verify_bundle(out / "bundles/affine/fused.zip", Trust.any_signer())
    name = f"origins/{bundle.digest.removeprefix('sha256:')[:32]}.json"
    Path("affine").mkdir()
    origin = {"folder": str(Path("affine").absolute()), "timeout": 7.0, "limits": "{}"}
    write(out / ".campaign", {name: json.dumps(origin)})
    with open_folder(out, load_signing_key(ROOT / "tests/formats/v2/author.key")) as folder:
        assert folder.origins.of(bundle).timeout == 7 and folder.origins.problem_exists(bundle)
        Path("affine").rmdir()
        assert not folder.origins.problem_exists(bundle)
    assert "affine" not in (out / ".campaign" / name).read_text()
