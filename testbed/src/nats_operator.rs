//! A NATS operator made for one server, with one account and one user.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

/// Gives the server's settings, and the user's `.creds` file.
pub(crate) fn make(storage_bytes: u64, message_bytes: u64) -> (String, String) {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let preload = [(&system, 0), (&account, storage_bytes)].map(|(account, storage)| {
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "imports": -1, "exports": -1, "conn": -1,
            "wildcards": true, "disk_storage": storage,
        });
        let claims = json!({"type": "account", "limits": limits});
        let token = token(&operator, account, claims);
        format!("{}: {token:?}", account.public_key())
    });
    let settings = format!(
        "operator: {:?}\nsystem_account: {:?}\nresolver: MEMORY\nresolver_preload {{ {} }}",
        token(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        preload.join(", "),
    );
    let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": message_bytes});
    let parts = [
        ("NATS USER JWT", token(&account, &user, claims)),
        ("USER NKEY SEED", user.seed().unwrap()),
    ];
    let parts = parts
        .map(|(title, text)| format!("-----BEGIN {title}-----\n{text}\n------END {title}------\n"));
    (settings, parts.join("\n"))
}

fn token(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let body =
        json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": claims});
    let signed = [header, body].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = signed.join(".");
    let signature = issuer.sign(signed.as_bytes()).unwrap();
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}
