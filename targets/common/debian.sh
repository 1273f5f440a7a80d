# Fetching upstream tarballs from the machine's own Debian mirror, without root. Sourced by targets/build.

# The same folder as cache_dir() in fuzzer/resources.py.
sources=$(realpath -m -- "${FUZZER_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/frontier-fuzzer}")/sources

# apt-get with a source list and state of our own; proxies, keys and pins stay the machine's.
private_apt() {
  apt-get -q -o "Dir::Etc::SourceList=$sources/.apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o "Dir::State::Lists=$sources/.apt/lists" -o "Dir::Cache=$sources/.apt" \
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3 "$@"
}

update_source_index() {
  local codename
  codename=$(source /etc/os-release && echo "${VERSION_CODENAME-}")
  mkdir -p "$sources/.apt/lists/partial"
  # The release itself, not its updates or other vendors' archives: its upstream versions do not move.
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' |
    awk -v codename="$codename" '$3 == codename || $3 ~ /^((old)*stable|testing|unstable|sid)$/' |
    sort -u >"$sources/.apt/sources.list"
  if [[ ! -s $sources/.apt/sources.list ]]; then
    echo "apt has no source for the release '$codename'; add the distribution's archive to /etc/apt" >&2
    return 1
  fi
  private_apt update
}

download_source() { # PACKAGE
  local partial=$sources/.partial
  update_source_index
  rm -rf "$partial"
  mkdir "$partial"
  (cd "$partial" && private_apt source --only-source --download-only --tar-only "$1")
  rm -rf "${sources:?}/$1"
  mv "$partial" "$sources/$1"
}

# Unpacks the upstream tarball of a Debian source package, without Debian's patches.
unpack_source() { # PACKAGE [FOLDER]
  local tarball="$1_*.orig.tar.*[!c]" # a signature ends in .asc
  mkdir -p "$sources/$1" "${2:-.}"
  (
    flock 9
    [[ -n $(find "$sources/$1" -name "$tarball") ]] || download_source "$1"
  ) 9>"$sources/.lock"
  tar -xf "$sources/$1"/$tarball -C "${2:-.}" --strip-components=1 --no-same-owner
}
