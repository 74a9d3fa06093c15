//! How MariaDB and MySQL are installed and started.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::home::Home;
use crate::{PASSWORD, USER, run};

/// A server ignores a `loose` setting that only the other kind has.
pub(crate) const FOR_TESTS: &[(&str, &str)] = &[
    ("loose_innodb_flush_method", "nosync"),
    ("loose_debug_no_sync", "ON"),
    ("loose_innodb_log_file_size", "16M"),
    ("innodb_doublewrite", "OFF"),
    ("innodb_buffer_pool_dump_at_shutdown", "OFF"),
    ("performance_schema", "OFF"),
    ("max_connections", "200"),
];

fn server() -> PathBuf {
    std::env::var_os("MYSQLD").map_or("/usr/sbin/mariadbd".into(), PathBuf::from)
}

fn base() -> PathBuf {
    server()
        .ancestors()
        .nth(2)
        .expect("MYSQLD is a full path")
        .into()
}

pub(crate) fn is_mariadb() -> bool {
    static MARIADB: LazyLock<bool> = LazyLock::new(|| {
        run(Command::new(server()).args(["--no-defaults", "--version"])).contains("MariaDB")
    });
    *MARIADB
}

pub(crate) fn program(name: &str) -> PathBuf {
    base().join("bin").join(name)
}

pub(crate) fn install(home: &Home) {
    let data = format!("--datadir={}", home.path("data"));
    if is_mariadb() {
        home.install(
            program("mariadb-install-db"),
            &[
                "--no-defaults",
                &format!("--basedir={}", base().display()),
                &data,
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--skip-name-resolve",
                "--innodb-log-file-size=16M",
                "--debug-no-sync",
                "--loose-innodb-flush-method=nosync",
            ],
        );
    } else {
        home.install(server(), &["--no-defaults", "--initialize-insecure", &data]);
    }
}

pub(crate) fn tls_settings(home: &Home) -> Vec<(&'static str, String)> {
    vec![
        ("ssl_ca", home.path("authority.crt")),
        ("ssl_cert", home.path("server.crt")),
        ("ssl_key", home.path("server.key")),
    ]
}

pub(crate) fn command_line(home: &Home) -> Vec<String> {
    vec![
        server().to_str().unwrap().into(),
        "--no-defaults".into(),
        format!("--basedir={}", base().display()),
        format!("--datadir={}", home.path("data")),
        format!("--socket={}", home.path("socket")),
        format!("--port={}", home.port),
        "--bind-address=127.0.0.1".into(),
        "--skip-name-resolve".into(),
        // MySQL's second protocol would take a port and a socket of its own choice.
        "--loose-mysqlx=OFF".into(),
    ]
}

pub(crate) fn accounts() -> String {
    format!(
        "DROP USER IF EXISTS root@'127.0.0.1', root@'::1';
         CREATE USER {USER}@'%' IDENTIFIED BY '{PASSWORD}';
         GRANT ALL ON *.* TO {USER}@'%' WITH GRANT OPTION"
    )
}
