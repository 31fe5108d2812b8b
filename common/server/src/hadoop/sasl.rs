//! Authentication by token: SASL's DIGEST-MD5 (RFC 2831), with no protection of what follows.
//!
//! ```text
//! client                                              server
//!   |-- NEGOTIATE ------------------------------------->|
//!   |<-- NEGOTIATE: the methods, and a nonce -----------|
//!   |-- INITIATE: identifier, digest of the password -->|  works the password out, and compares
//!   |<-- SUCCESS: a digest of its own ------------------|
//! ```
//!
//! The user's name in the digest is the token's identifier, and the password the token's, both in
//! Base64. A trusted peer may choose the method `SIMPLE` instead, which gets no answer.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use md5::{Digest, Md5};
use sengi_base::{Error, Result, error, fail};
use sengi_net::security::{Scope, Security, Token};
use sengi_proto::hadoop_rpc::Sasl;
use sengi_proto::hadoop_rpc::sasl::{Method, State};

const REALM: &str = "default";
const SIMPLE: &str = "SIMPLE";

/// One client's handshake.
pub struct Challenge {
    nonce: String,
}

impl Challenge {
    pub fn new() -> Result<Self> {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(Error::other)?;
        Ok(Self {
            nonce: BASE64.encode(random),
        })
    }

    pub fn offer(&self, is_trusted: bool) -> Sasl {
        let nonce = &self.nonce;
        let challenge = format!(
            r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#
        );
        let mut methods = vec![Method {
            method: "TOKEN".to_owned(),
            mechanism: "DIGEST-MD5".to_owned(),
            protocol: Some(String::new()),
            server_id: Some(REALM.to_owned()),
            challenge: Some(challenge.into()),
        }];
        if is_trusted {
            methods.push(Method {
                method: SIMPLE.to_owned(),
                ..Method::default()
            });
        }
        Sasl {
            state: State::Negotiate.into(),
            token: None,
            methods,
        }
    }

    /// Returns the client's token, and the reply that ends the handshake.
    pub fn check(&self, security: &Security, answer: &Sasl) -> Result<(Token, Sasl)> {
        let fields = parse_fields(&String::from_utf8_lossy(answer.token()));
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let identifier = BASE64.decode(field("username")).unwrap_or_default();
        let token = security
            .token_with_identifier(&identifier)
            .ok_or_else(not_ours)?;
        let exchange = Exchange {
            user: field("username"),
            realm: field("realm"),
            password: &BASE64.encode(token.reveal()),
            nonce: &self.nonce,
            client_nonce: field("cnonce"),
            uri: field("digest-uri"),
        };
        // The time that this takes tells nothing, since a nonce serves for one try.
        if exchange.digest("AUTHENTICATE") != field("response") {
            return Err(not_ours());
        }
        security.verify(Some(token.reveal().as_bytes()))?;
        if matches!(token.claims().scope, Scope::Daemon | Scope::Worker) {
            fail!(
                PermissionDenied,
                "a daemon's key is only for connections under TLS"
            );
        }
        let success = Sasl {
            state: State::Success.into(),
            token: Some(format!("rspauth={}", exchange.digest("")).into()),
            methods: Vec::new(),
        };
        Ok((token, success))
    }
}

pub fn chooses_simple(answer: &Sasl) -> bool {
    answer
        .methods
        .first()
        .is_some_and(|chosen| chosen.method == SIMPLE)
}

fn not_ours() -> Error {
    error!(
        PermissionDenied,
        "the token is not this cluster's, or has been altered"
    )
}

pub fn refuse_without_token<T>() -> Result<T> {
    fail!(
        PermissionDenied,
        "the cluster is secure; set HADOOP_TOKEN_FILE_LOCATION to a file from `sengi admin token issue USER --hadoop FILE`"
    )
}

/// What both sides know once the client has answered.
struct Exchange<'a> {
    user: &'a str,
    realm: &'a str,
    password: &'a str,
    nonce: &'a str,
    client_nonce: &'a str,
    uri: &'a str,
}

impl Exchange<'_> {
    /// The client's has the method `AUTHENTICATE`, and the server's none.
    fn digest(&self, method: &str) -> String {
        let Self {
            user,
            realm,
            password,
            nonce,
            client_nonce,
            uri,
        } = self;
        let mut session = Md5::digest(format!("{user}:{realm}:{password}")).to_vec();
        session.extend(format!(":{nonce}:{client_nonce}").bytes());
        let session = hex::encode(Md5::digest(session));
        let request = hex::encode(Md5::digest(format!("{method}:{uri}")));
        let whole = format!("{session}:{nonce}:00000001:{client_nonce}:auth:{request}");
        hex::encode(Md5::digest(whole))
    }
}

/// Takes `a="b",c=d`. No value that a client sends here holds a comma or a quote.
fn parse_fields(text: &str) -> HashMap<String, String> {
    let mut fields = HashMap::new();
    for field in text.split(',') {
        if let Some((name, value)) = field.split_once('=') {
            fields.insert(
                name.trim().to_owned(),
                value.trim().trim_matches('"').to_owned(),
            );
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in section 4 of RFC 2831.
    #[test]
    fn digests_are_those_of_the_standard() {
        let exchange = Exchange {
            user: "chris",
            realm: "elwood.innosoft.com",
            password: "secret",
            nonce: "OA6MG9tEQGm2hh",
            client_nonce: "OA6MHXh6VqTrRk",
            uri: "imap/elwood.innosoft.com",
        };
        assert_eq!(
            exchange.digest("AUTHENTICATE"),
            "d388dad90d4bbd760a152321f2143af7"
        );
        assert_eq!(exchange.digest(""), "ea40f60335c427b5527b84dbabcdfffd");
    }
}
