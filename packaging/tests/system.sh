#!/bin/bash
# Installs as root does, into the system's own folders. packaging/tests/run starts it in a mount
# namespace of its own, where overlays take whatever is written to them.
set -euo pipefail
# shellcheck source=packaging/tests/jobs.sh
. "$(dirname "$0")/jobs.sh"

[ "$(readlink /proc/self/ns/mnt)" != "${outer_mounts:?}" ] || fail "this needs a namespace of its own"
for folder in etc srv usr var; do
    mkdir -p "$scratch/overlay/$folder"/{upper,work}
    layers=lowerdir=/$folder,upperdir=$scratch/overlay/$folder/upper,workdir=$scratch/overlay/$folder/work
    if ! mount -t overlay -o "$layers" overlay /$folder; then
        echo "SKIPPED: installing into the system, since /$folder cannot be overlaid"
        exit
    fi
done
# The packages' scripts must not find this machine's systemd.
mount -t tmpfs tmpfs /run
PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:$PATH
dist=$checkout/target/dist

echo "== make install, into /usr/local"
make -C "$checkout" --silent install
replicates_sqlite
serves_c_hosts
make -C "$checkout" --silent uninstall
hash -r

echo "== dpkg --install"
dpkg --install "$dist"/tapline_*.deb
same "$(command -v tapline)" /usr/bin/tapline
replicates_sqlite
serves_c_hosts
if command -v systemd-analyze >/dev/null; then
    same "$(systemd-analyze verify --man=no tapline.service 2>&1 | grep tapline || true)" ""
    systemd-analyze verify --man=no tapline.service
else
    echo "SKIPPED: systemd-analyze, which is absent"
fi

echo "== the service's command, as its user, on a source that its group may write"
groupadd --system tapline-test-shop
usermod --append --groups tapline-test-shop tapline
install -d -g tapline-test-shop -m 2770 /srv/tapline-test
install -g tapline-test-shop -m 660 /dev/null /srv/tapline-test/shop.db
make_shop /srv/tapline-test/shop.db
as_service=(setpriv --reuid tapline --regid tapline --init-groups --no-new-privs)
read -ra start < <(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/tapline.service)
read -ra reload < <(sed -n 's/^ExecReload=//p' /usr/lib/systemd/system/tapline.service)
cd /
"${as_service[@]}" "${start[@]}" &
service=$!
trap 'kill $service' EXIT
eventually "${as_service[@]}" "${reload[@]}"
configuration=$(filled_in /etc/tapline/tapline.toml /srv/tapline-test)
echo "$configuration" >/etc/tapline/tapline.toml
"${as_service[@]}" "${reload[@]}"
eventually holds /srv/tapline-test/copy.db "10 20"

echo "== an upgrade under it keeps the configuration"
dpkg --install "$dist"/tapline_*.deb
same "$(cat /etc/tapline/tapline.toml)" "$configuration"
captured /srv/tapline-test/shop.db 'UPDATE item SET price = price + 1'
eventually holds /srv/tapline-test/copy.db "11 21"
trap - EXIT
kill $service
wait $service

echo "== dpkg --install, of the PostgreSQL module"
package=$(dpkg-deb --field "$dist"/postgresql-*.deb Package)
if dpkg --status "${package%-tapline}" >/dev/null 2>&1; then
    dpkg --install "$dist"/postgresql-*.deb
    major=${package//[^0-9]/}
    PG_CONFIG=/usr/lib/postgresql/$major/bin/pg_config replicates_postgres ""
    dpkg --purge "$package"
else
    echo "SKIPPED: installing $package, since its server is not installed"
fi

dpkg --purge tapline
same "$(find /usr/bin /usr/lib /etc -maxdepth 2 -name '*tapline*')" ""
