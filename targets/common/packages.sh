# Reading lists of Debian packages: one name a line, with # comments.

# Prints, on one line, the packages in the given lists that are not installed. A list may be absent.
missing_packages() { # LIST...
  local package
  for package in $(sed 's/#.*//' /dev/null "$@" 2>/dev/null | tr -d '\r' | xargs -n1 | sort -u); do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || echo "$package"
  done | xargs
}
