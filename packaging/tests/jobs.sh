# shellcheck shell=bash
# What an installation must be able to do. Each job works in a new folder under $scratch, with the
# tapline that is first on the PATH and the libraries that the loader finds.
: "${checkout:?}" "${scratch:?}"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

same() {
    [ "$1" = "$2" ] || fail "expected '$2', and got '$1'"
}

# Two minutes, which only a failure takes.
eventually() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        sleep 0.2
    done
    "$@"
}

new_folder() {
    cd "$(mktemp -d -p "$scratch")" || exit
}

# captured DATABASE SQL
captured() {
    sqlite3 -bail "$1" '.timeout 120000' '.load libtapline_sqlite' "$2" >/dev/null
}

make_shop() {
    captured "$1" "CREATE TABLE item(id INTEGER PRIMARY KEY, price); INSERT INTO item VALUES (1, 10), (2, 20);
        SELECT tapline_enable()"
}

# holds DATABASE PRICES
holds() {
    [ "$(sqlite3 -readonly "$1" 'SELECT price FROM item ORDER BY id' | xargs)" = "$2" ] ||
        { echo "$1 lacks the prices $2" >&2 && false; }
}

replicates_sqlite() (
    new_folder
    make_shop shop.db
    tapline replicate sqlite:shop.db sqlite:copy.db --once
    holds copy.db "10 20"
    captured shop.db 'UPDATE item SET price = price + 1'
    tapline replicate sqlite:shop.db sqlite:copy.db --once | grep 'loaded 0 rows'
    holds copy.db "11 21"
    tapline verify sqlite:shop.db sqlite:copy.db
)

# replicates_c_host FLAGS SONAME: flags as pkg-config prints them, and the library that it then needs.
replicates_c_host() (
    new_folder
    cp "$checkout/packaging/tests/host.c" .
    xargs cc host.c -o host <<<"$1"
    ./host
    tapline replicate journal:journal sqlite:copy.db --once
    same "$(sqlite3 copy.db 'SELECT isn, AA FROM staff')" "7|ADA"
    same "$(objdump -p host | awk '/NEEDED.*tapline/ { print $2 }')" "$2"
)

serves_c_hosts() {
    replicates_c_host "$(pkg-config --cflags --libs tapline)" libtapline.so.0
    replicates_c_host "$(pkg-config --static --cflags --libs tapline | sed 's/-ltapline/-l:libtapline.a/')" ""
}

# has_manuals SHARE
has_manuals() {
    zgrep -q '\\-\\-once' "$1"/man/man1/tapline-replicate.1* || fail "no man page describes --once"
    grep -q replicate "$1"/fish/vendor_completions.d/tapline.fish
    grep -q replicate "$1"/zsh/*/_tapline
    # shellcheck disable=SC2016 # The inner shell expands it.
    same "$(bash -c '. "$0"; COMP_WORDS=(tapline repl) COMP_CWORD=1; _tapline tapline repl tapline
        echo "${COMPREPLY[@]}"' "$1/bash-completion/completions/tapline")" replicate
}

# replicates_postgres FOLDER: where the module is, or '' if among the server's own.
replicates_postgres() (
    new_folder
    local programs as_server=()
    programs=$("${PG_CONFIG:-pg_config}" --bindir)
    if [ "$(id -u)" -eq 0 ]; then
        chown 65534:65534 .
        as_server=(setpriv --reuid 65534 --regid 65534 --clear-groups)
    fi
    sql() { "$programs/psql" -Xq -v ON_ERROR_STOP=1 -h "$PWD" -p 5432 -U postgres -c "$1"; }

    "${as_server[@]}" "$programs/initdb" --no-sync --auth trust --username postgres --encoding UTF8 \
        --locale C data >/dev/null
    cat >>data/postgresql.conf <<END
listen_addresses = ''
port = 5432
unix_socket_directories = '$PWD'
wal_level = logical
dynamic_library_path = '${1:+$1:}\$libdir'
shared_preload_libraries = 'tapline_postgres'
END
    ! grep -q output_plugin_libraries data/postgresql.conf ||
        echo "output_plugin_libraries = 'tapline_postgres'" >>data/postgresql.conf
    trap '"${as_server[@]}" "$programs/pg_ctl" stop --silent --pgdata data --mode immediate' EXIT
    "${as_server[@]}" "$programs/pg_ctl" start --silent --pgdata data --log log --timeout 120 || { cat log && false; }

    local source="postgres://postgres@/postgres?host=$PWD&port=5432"
    sql 'CREATE TABLE item(id int PRIMARY KEY, price int); INSERT INTO item VALUES (1, 10), (2, 20)'
    tapline replicate "$source" sqlite:copy.db --once
    sql 'UPDATE item SET price = price + 1'
    tapline replicate "$source" sqlite:copy.db --once | grep 'loaded 0 rows'
    holds copy.db "11 21"
    tapline verify "$source" sqlite:copy.db
)

# filled_in SAMPLE FOLDER: the sample configuration with its example in force, on databases in FOLDER.
filled_in() {
    sed -E "s|^#([[a-z])|\\1|; /^password/d; s|/srv/shop|$2|; s|\"postgres:.*\"|\"sqlite:$2/copy.db\"|" "$1"
}
