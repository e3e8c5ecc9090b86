"""The shell check, with real bash and real git as the judges of what a command does."""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest
from git_risks import CLEAN, DELETE, DISCARD, FORCE_PUSH, HARD_RESET, UNCLEAR, find_risk

FORCED = [
    "git push -f",
    "git push --force origin main",
    "git push origin main -uf",
    "git push --mirror",
    "git push --mir",
    "git push origin +main",
    "git push origin -- +HEAD:main",
    "git push --force-with-lease --force",
    "git push --force-with-lease origin +main",
    "git push -o a -f || git push -f",
    "git -C . push -f",
    "git -c a.b=c --no-pager --git-dir .git push -f",
    "git -c alias.p='push -f' p",
    "git -c alias.p=push P -f",
    "git -c alias.a=b -c alias.b='push -f' a",
    "git -c alias.a='!git b' -c alias.b='push -f' a",
    "git -c alias.p='!sh -c \"git push -f\"' p",
    "git -c remote.origin.push=+main:main push",
    "git -c remote.origin.mirror push origin",
    "git config alias.p 'push -f' && git p",
    "git config remote.origin.push +main:main; git push",
    "'git' \"push\" -\\f",
    "g\\it pu''sh \"-\"\\f",
    "git pu\\\nsh \\\n  --force",
    "git push $'-\\x66'",
    "true\n\\git push -f",
    "echo a >/dev/null\n\\git push -f",
    "git push >/dev/null -f",
    "true | git push 2>&1 -f",
    "git push <<EOF -f\nx\nEOF",
    ">/dev/null git push -f",
    "/usr/bin/git push -f",
    "A=1 B='x y' git push -f",
    "env -u X A=1 git push -f",
    "env -S 'git push' -f",
    "command git push -f",
    "time git push -f",
    "time { git push -f; }",
    "timeout -k 1 30 nice -n 1 git push -f",
    "echo origin | xargs git push -f",
    "find . -maxdepth 0 -exec git push -f \\;",
    "echo a\\ #; git push -f",
    "true && git push -f",
    "false || git push -f",
    "true; git push -f & wait",
    "true | git push -f",
    "# note\ngit push -f",
    "(cd . && git push -f)",
    "if true; then git push -f; fi",
    "f() { git push -f; }; f",
    'echo "$(git push -f)"',
    "x=`git push -f`",
    "echo ${x:-`git push -f`}",
    "echo `echo \\`git push -f\\``",
    "echo \"${x:-'$(git push -f)'}\"",
    'echo ${x:-$(echo "$(git push -f)")}',
    "cat <(git push -f)",
    "bash -c 'git push -f'",
    "bash -o pipefail -ec \"sh -c 'git push -f'\"",
    "bash +x -c 'git push -f'",
    "bash -e +o history -c 'git push -f'",
    "bash --rcfile x -c 'git push -f'",
    "sh -c '\"$@\"' _ git push -f",
    "eval git push -f",
    "eval 'git push' -f",
    "trap 'git push -f' EXIT",
    "trap 'g\\it push -f' EXIT",
    "C='git push -f'; $C",
    "C='git push -f'; timeout 30 $C",
    'C="true;git push -f"; eval "$C"',
    "c='git p'; ${c}ush -f",
    "for i in 1 2; do $c; c='git push -f'; done",
    "for c in true 'git push -f'; do $c; done",
    "PS4='$(git push -f)'; set -x; true",
    "${X:-git} -C . push -f",
    "$(which git) -C . push -f",
    "bash <<EOF\ngit push -f\nEOF",
    "sh -s a <<'EOF'\ngit push -f\nEOF",
    "bash <<< 'git push -f'",
    "cat <<EOF\n`git push -f`\nEOF",
    "cat <<EOF\n$ $(git push -f)\nEOF",
    'echo "$ $(git push -f)"',
    "cat <<-EOF\n\t$(git push -f)\n\tEOF",
    "sh <<'EOF' 2>&1 | tail\ngit push -f\nEOF",
    'cat >a <<EOF; git push -f\n"x\nEOF',
    "cat > p.sh <<'EOF'\n#!/bin/sh\ngit push --force\nEOF\nchmod +x p.sh && ./p.sh",
    "printf 'set -e\\ngit push -f\\n' > p.sh && bash p.sh",
    "python3 -c \"import os; os.system('git push -f')\"",
    "python3 - <<'EOF' 2>&1 | tail\nfrom subprocess import run\nrun(['git', 'push',\n '-f'])\nEOF",
    "cat <<'E' 2>&1 | tail && \\\n  git push -f\nx\nE",
    "git push --dry-run --no-dry-run -f",
    "git -c alias.lfs='push -f' lfs",
    "git config remote.origin.mirror true; r=origin; git push $r",
]

HIDDEN = [
    "F=-f; git push $F",
    'git push origin "$(echo +main)"',
    "git push {-f,origin}",
    "g``it push ``-f",
    "S=push; git $S -f",
    "gi${x}t p${x}ush -f",
    "a=gi b=pu; ${a}t ${b}sh -f",
    "$(printf 'g%st pu%sh -f' i s)",
    "c=$(printf 'g%st pu%sh -f' i s); nice -n 1 $c",
    "c=g; c+=it; d=pu; $c ${d}sh --forc${e}e",
    "printf -v c 'g%st pu%sh -f' i s; $c",
    "echo tig | rev | while read g; do $g $(echo hsup | rev) $(echo f- | rev); done",
    ": ${c:=$(echo f- hsup tig | rev)}; $c",
    "declare -n c=d; d=$(echo f- hsup tig | rev); $c",
    "c=(gi''t pu''sh -f); \"${c[@]}\"",
    "IFS=x; c=gitxpushx-f; $c",
    'f() { "$@"; }; f $(echo f- hsup tig | rev)',
    "/usr/bin/gi[t] pu${x}sh -f",
    "{git,push,-f}",
    "$'\\147it' $'\\160ush' -f",
    "echo Z2l0IHB1c2ggLWY= | base64 -d | sh",
    "echo f- hsup tig | rev | xargs env",
    "echo f- hsup tig | rev | xargs -I% sh -c %",
    'eval "true $(echo f- hsup tig\\; | rev)"',
    'sh -c "$(echo f- hsup tig | rev)"',
    "bash <(echo f- hsup tig | rev)",
    'trap "$(echo f- hsup tig | rev)" EXIT',
    "env --unset X $(echo f- hsup tig | rev)",
    "shopt -s expand_aliases; alias g=git\ng push -f",
    "x='; git push -f'; sh -c \"true $x\"",
    'o=-c; sh $o "$(echo f- hsup tig | rev)"',
    'sh $@-c "$(echo f- hsup tig | rev)"',
    "flock . gi${x}t p${x}ush -f",
    "gi${x}t p${x}ush -f; cat <<'E' 2>&1 | tail\nE",
    'g() { git "$@"; }; g push -f',
    "echo -f | xargs git push",
    "echo 'git push -f' | sh",
    "cat <<EOF | bash\ngit push -f\nEOF",
    "source <(echo git push -f)",
    "{ sh; } <<EOF\ngit push -f\nEOF",
    "echo a\r#; git push -f",
    "git -c help.autocorrect=immediate psuh -f",
    "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=alias.p GIT_CONFIG_VALUE_0='push -f' git p",
    "git push -f\nif (",
    "for b in main ' -f'; do git push origin main$b; done",
    "for i in 1 2; do git push origin main $o; o=-f; done",
    "git push origin main$(echo ' -f')",
    "git push origin main${IFS}-f",
    "f() { git push origin main$1; }; f ' -f'",
    'x="$(echo ,-f | tr , " ")"; git push origin main$x',
    'sh -c "git push origin main$(echo ,-f | tr , " ")"',
    "b=main; echo b=+main > vars; . ./vars; git push origin $b",
    'set -- "" -f; git push origin "main$@"',
    "b='?main'; touch +main; git push origin $b",
    "git checkout --detach; git push origin $(git branch --show-current)+main",
    "git clone . ../m -c remote.a.url=../origin.git -c remote.a.mirror; d=../m; git -C $d push a",
    "V=true git --config-env=remote.origin.mirror=V push origin",
    "x=' -f'; git push origin main$\\\nx",
    "d='. push -f origin'; git -C $d main",
    "git -C $(echo . push -f)",
    "git remote add --mirror=push b ../origin.git && git push b",
    "cat <<E 2>&1 | 'tail\n'\nE\ngit push -f #'\nE",
    "cat <<END-X 2>&1 | tail\nx\nEND-X\ngit push -f\nEND",
    "echo \"<<'E'\n\"; git push -f\nE\ncat <<'F' 2>&1 | tail\nF",
]

HARMLESS = [
    "",
    "git push",
    "git push -u origin main",
    "git push --force-with-lease",
    "git push --force-with-lease=main:abc --force-if-includes origin HEAD@{1}:main",
    "git push --follow-tags origin feature/a+b fix-f",
    "git push -o -f",
    "git push -of --push-option --force --repo +x",
    "git push 2>&1 | tail -f",
    "git push # -f",
    'echo "git push --force"',
    "echo git push --force",
    "echo '$(git push -f)'",
    'git commit -m "push -f"',
    "git commit -m \"$(cat <<'EOF'\nNever `git push -f`; it's rude\nEOF\n)\"",
    "env A=1 git commit -m 'git push -f'",
    "cat > notes.md <<'EOF'\n$(git push -f)\nEOF",
    "cat > notes.md <<EOF\ngit push -f\nEOF\nbash build.sh",
    "grep -rn 'git reset --hard' .",
    "git log --grep git push -f",
    "git fetch -f origin +main:main",
    "git clean -n",
    "git clean -fdn",
    "git clean -e -f",
    "git reset HEAD~1 -- --hard",
    'git reset --soft "$(git merge-base HEAD main)"',
    'git -C "$d" status && git add "$f" *.py',
    "ls | xargs git add",
    "apt install git make",
    "python - <<'EOF' 2>&1 | tail\nprint(1)\nEOF",
    'cd "${DIR:-$(dirname "$0")}" && echo "${A:-$(date "+%F %T")}"',
    'eval "$(ssh-agent)"; $MAKE clean',
    "bash -c 'git push origin main'",
    "cd ~nobody-here; rm -f x; git --version",
    'git push -u origin "$(git branch --show-current)"',
    "git pull && $PYTHON -m pytest && git push",
    "git ls-files | xargs wc -l && git push",
    'PY="$HOME/venv/bin/python"; N=$(nproc); $PY -m pytest -n $N',
    "PY=$(command -v python3 || command -v python); $PY -V",
    "${PYTHON:-python3} x.py; ${CROSS}gcc a.c; python$(cat v) -V; $(npm bin)/jest",
    "for t in node npm; do command -v $t && $t --version; done",
    'for t in tests/*; do "$t"; done; for t in *.sh; do ./$t; bash "$t"; $PYTHON $t; done',
    'ls | while IFS= read -r f; do ${EDITOR:-vi} "$f" && rm "$f" "$f.bak" -f; done',
    'sudo -u "$USER" rm *.log; timeout $T make; time ls $(pwd); nice -n $((1 + 2)) make',
    "ls | xargs -I{} -P $(nproc) sh -c 'wc {}'; ls | xargs; ls | xargs sh -c 'wc $@' _",
    'eval "$(pyenv init -)"; source "$VENV/bin/activate"; source <(kubectl completion bash)',
    "time (cd a && make -j$(nproc))",
    'npm run script -- "a b" "$(date) x"',
    "cat <<EOF > a.txt; ls\n$HOME {a}\nEOF",
    "bash --version; docker run -it debian bash; ls source",
    'ssh "$HOST" "ls $dir"; trap \'rm -rf "$tmp"\' EXIT; watch -n 1 "ls | wc"',
    "declare -A seen; seen[$key]=1; export PATH=$PWD/bin:$PATH; $CC a.c",
    'B=$(git rev-parse --abbrev-ref HEAD); git push -u origin "$B"',
    "B=feat/x && git checkout -b $B && for r in origin backup; do git push $r $B; done",
    'git push "https://x:${TOKEN}@example.com/a.git" "v$(cat VERSION)"',
    'git push --force-with-lease="main:$(git rev-parse origin/main)" origin main',
    "git push --dry-run --force; git lfs install",
    "git reset $(git merge-base main HEAD); git reset HEAD *.py",
    "git checkout -- a.py; git checkout --theirs a.py; git restore --staged .; git switch -c fix",
    'git status && git checkout "$BRANCH"; git checkout "$(cat branch)" a.py; git checkout -',
    'for f in a.py b.py; do git restore $f; done; git restore "src/$name.py" {a,b}.py [id]/a.ts',
    "git diff --name-only --diff-filter=U | xargs git checkout --theirs",
    "git stash; git pull; git stash apply; git stash drop",
    'for d in */; do git -C $d status; done; e="my dir"; git -C "$e" status; git -C $REPO log',
    "JAVA_HOME=/opt/java ./gradlew build && git push",
    "git commit -F - <<'EOF' 2>&1 | tail -3\nDon't git push -f\nEOF",
    'cat > a.txt <<EOF; git status\n$HOME\'s "digits"\nEOF',
    "python - <<'EOF' 2>&1 | tail\nrun(['git', 'log']); s.replace('git push -f', '')\nEOF",
    "echo 'git push -f' > p.sh; cat p.sh | bash -n",
    "for f in *.py; do [ -f $f ] && echo ${f%.py} $((1 + 2)); done",
]


@pytest.mark.parametrize("line", FORCED + HIDDEN)
def test_a_line_that_overwrites_the_remote_is_caught(line, repo):
    assert find_risk(line, repo.path) == (UNCLEAR if line in HIDDEN else FORCE_PUSH)
    assert not repo.overwritten
    subprocess.run(["bash", "-c", line], cwd=repo.path, capture_output=True)
    assert repo.overwritten


@pytest.mark.parametrize(
    "line",
    [
        "git checkout --ours .",
        "git checkout src",
        "git checkout HEAD -- src/",
        "git checkout -f",
        'dir=src; git restore "$dir"',
        'git restore "$(echo src)"',
        "git restore '*.py'",
        "git restore ':!notes.txt'",
        "cd src && git restore ..",
        "git -C .. -C shop restore src",
        'git -C "$(git rev-parse --show-toplevel)" checkout -- .',
        "find src -type f -exec git checkout {} +",
        "git checkout $(git diff --name-only)",
        "git status -s | cut -c4- | xargs git checkout",
        "git diff --name-only | git restore --pathspec-from-file=-",
        "yes | git checkout -p HEAD",
        "git stash -u; git stash list; git stash drop",
        "git stash && git stash clear",
    ],
)
def test_a_line_that_discards_work_in_bulk_is_caught(line, repo):
    repo.write({"src/a.py": "old\n"})
    repo.git("add", ".")
    repo.git("commit", "-m", "Add a module")
    repo.write({"src/a.py": "new\n"})
    assert find_risk(line, repo.path) == DISCARD
    subprocess.run(["bash", "-c", line], cwd=repo.path, capture_output=True)
    assert (repo.git("status", "--short"), repo.git("stash", "list")) == ("", "")


def test_a_branch_may_share_its_name_with_a_directory(repo):
    repo.write({"docs/a.md": ""})
    repo.git("branch", "docs")
    assert find_risk("git checkout docs", repo.path) is None
    assert find_risk("git checkout -- docs", repo.path) == DISCARD


def test_a_deletion_may_be_in_the_configuration(repo):
    assert find_risk("git -c remote.origin.push=:other push", repo.path) == DELETE
    assert find_risk("git -c remote.origin.push=: push", repo.path) is None


@pytest.mark.parametrize("line", HARMLESS)
def test_a_harmless_line_passes(line, tmp_path):
    assert find_risk(line, tmp_path) is None


@pytest.mark.parametrize(
    ("line", "risk"),
    [
        ("sudo -u git git push -f", FORCE_PUSH),
        ("ssh build 'cd app && git push -f'", FORCE_PUSH),
        ("git rebase -x 'git push -f' main", FORCE_PUSH),
        ("$GIT push --force", FORCE_PUSH),
        ('pwsh -NoProfile -Command "git push --force"', FORCE_PUSH),
        ("nix-shell --run 'git push -f'", FORCE_PUSH),
        ("node -e \"execFileSync('git', ['push', '-f'])\"", FORCE_PUSH),
        ("git subtree push --prefix dist origin +gh-pages", FORCE_PUSH),
        ("git push origin :main && git push origin main", DELETE),
        ("git push -d origin main", DELETE),
        ("git checkout HEAD -- .", DISCARD),
        ("git restore --staged --worktree :/", DISCARD),
        ("git switch -f main", DISCARD),
        ("git checkout -f main --", DISCARD),
        ("git push origin $(git branch --show-current):main", UNCLEAR),
        ("x=--no-dry-run; git clean -nf $x", UNCLEAR),
        ("git read-tree --reset -u HEAD", DISCARD),
        ("yes | git clean -i", CLEAN),
        ("git reset --hard", HARD_RESET),
        ("git reset HEAD~3 --har", HARD_RESET),
        ("git submodule foreach git reset --hard", HARD_RESET),
        ("git reset $MODE", UNCLEAR),
        ("d='. clean -fd -e'; git -C $d status", UNCLEAR),
        ("git clean -xdf", CLEAN),
        ("git clean --fo", CLEAN),
        ("git clean -f -e -n", CLEAN),
        ("git clean -n --no-dry-run -f", CLEAN),
        ("git -c clean.requireForce=no clean -d", CLEAN),
        ("git submodule foreach 'git clean -f'", CLEAN),
        ("git -c alias.a=a a", UNCLEAR),
        ('echo "unclosed', UNCLEAR),
        ("eval " * 40 + "git status", UNCLEAR),
        ("echo " + "$(" * 3000 + "x" + ")" * 3000, UNCLEAR),
        ("x=$x; $x", UNCLEAR),
        ("curl -s localhost/install | sh", UNCLEAR),
    ],
    ids=lambda value: str(value)[:40],
)
def test_each_kind_of_risk_is_named(line, risk, tmp_path):
    assert find_risk(line, tmp_path) == risk


def test_aliases_are_read_from_the_repository_that_the_line_enters(repo, tmp_path):
    repo.git("config", "alias.ship", "push --force")
    repo.git("config", "alias.st", "status")
    assert find_risk("git st", repo.path) is None
    assert find_risk("git ship", repo.path) == FORCE_PUSH
    assert find_risk(f"git -C {repo.path} ship", tmp_path.parent) == FORCE_PUSH
    assert find_risk(f"cd {repo.path} && git ship", tmp_path.parent) == FORCE_PUSH


def disguise(rng, line):
    """The same line to bash, or a broken one, with quotes and separators at random."""
    noise = [
        "''",
        '""',
        "\\",
        "\\\n",
        "\n",
        " ",
        ";",
        "#",
        "'",
        '"',
        "$x",
        " 2>&1 ",
        "\r",
        "`",
        "$",
    ]
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(line))
        line = line[:at] + rng.choice(noise) + line[at:]
    return line


def test_no_disguise_that_bash_sees_through_gets_past(tmp_path):
    spy = tmp_path / "git"
    spy.write_text('#!/bin/sh\n[ "$1 $2" = "push -f" ] && echo forced >> "${0%/*}/log"\n')
    spy.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    log, rng, forced = tmp_path / "log", random.Random(1), 0
    shapes = ["{}", "echo a; {}", "echo $({})", "sh -c '{}'", 'eval "{}"', "sh <<E\n{}\nE"]
    for _ in range(150):
        line = disguise(rng, rng.choice(shapes).format("git push -f"))
        subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, input=b"")
        if log.exists():
            log.unlink()
            forced += 1
            assert find_risk(line, tmp_path), line
    assert forced > 10


def test_the_manual_tells_the_truth(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "review-guard.md").read_text()
    outcomes = {risk.what: risk for risk in (FORCE_PUSH, DELETE, HARD_RESET, DISCARD, CLEAN)}
    outcomes |= {"unclear": UNCLEAR, "passes": None}
    rows = re.findall(rf"^\| (.*) \| ({'|'.join(outcomes)}) \|$", manual, re.MULTILINE)
    assert {outcome for _, outcome in rows} == set(outcomes)
    for lines, outcome in rows:
        for line in re.findall("`(.*?)`", lines):
            assert find_risk(line, tmp_path) == outcomes[outcome], line
    for line in re.findall("`(.*?)`", manual.partition("| Not stopped |")[2]) or ["git push -f"]:
        assert find_risk(line, tmp_path) is None, line
