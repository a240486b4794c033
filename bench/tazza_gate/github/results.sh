#!/usr/bin/env bash
# Keeps the nightly's results on a branch of `origin`.
#   results.sh fetch FOLDER BRANCH   checks the branch out in FOLDER, or starts it
#   results.sh push FOLDER BRANCH    commits FOLDER, takes in what other runners have pushed, and pushes
set -euo pipefail

if [ $# -ne 3 ] || { [ "$1" != fetch ] && [ "$1" != push ]; }; then
  echo "usage: python -m tazza_gate.github.results fetch|push FOLDER BRANCH" >&2
  exit 2
fi
folder=$2 branch=refs/heads/$3

export GIT_AUTHOR_NAME="tazza nightly" GIT_AUTHOR_EMAIL=nightly@tazza.invalid
export GIT_COMMITTER_NAME=$GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL=$GIT_AUTHOR_EMAIL

# With a token of its own, the checkout need not keep one where the measured code could read it.
if [ -n "${GITHUB_TOKEN:-}" ] && [ -n "${GITHUB_SERVER_URL:-}" ]; then
  # shellcheck disable=SC2016
  helper='!answer() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; answer'
  git() { command git -c credential.helper= -c "credential.$GITHUB_SERVER_URL.helper=$helper" "$@"; }
fi

# A remote that cannot be reached stops the script here, and is not taken for one without the branch.
listed=$(git ls-remote origin "$branch")

if [ "$1" = fetch ]; then
  if [ -n "$listed" ]; then
    git fetch --quiet origin "$branch"
    start=$(git rev-parse FETCH_HEAD)
  else
    start=$(git commit-tree -m "Start the results" "$(git mktree </dev/null)")
  fi
  git worktree prune
  git worktree add --quiet --detach "$folder" "$start"
  exit
fi

if [ ! -f "$folder/.git" ]; then
  echo "$folder is not a checkout of the results; fetch them before the nightly" >&2
  exit 2
fi

# Merged line by line, JSON can come out invalid. Runners write files of their own, except for the list of benchmarks.
MERGE_CATALOGUE=$(cd "$(dirname "$0")" && pwd)/merge_catalogue.py
export MERGE_CATALOGUE
attributes=$(mktemp)
trap 'rm -f "$attributes"' EXIT
printf '%s\n' '* merge=binary' '/benchmarks.json merge=catalogue' >"$attributes"
merging=(-c "core.attributesFile=$attributes" -c "merge.catalogue.driver=python3 \"\$MERGE_CATALOGUE\" %O %A %B")

cd "$folder"
git add --all -- . ':(exclude,glob)**/.*' ':(exclude,glob)**/.*/**'
git diff --cached --quiet || git commit --quiet --no-verify -m "Add the results of $(date -u +%F)"
for _ in 1 2 3 4 5; do
  if git push --quiet origin "HEAD:$branch"; then exit; fi
  git fetch --quiet origin "$branch"
  git "${merging[@]}" merge --quiet --no-edit --allow-unrelated-histories -X ours FETCH_HEAD
done
echo "could not push to $3; check that the token may write to it" >&2
exit 3
