//! sengi's tokens in the form in which Hadoop's clients hold theirs.
//!
//! One of Hadoop's has an *identifier*, which is no secret, and a *password*. A client proves that
//! it has the password without sending it, so the server must work that out from the identifier:
//!
//! ```text
//! identifier   Hadoop's own fields | the token's claims | their length (2 bytes) | "sengi"
//! password     the token's text
//! ```
//!
//! Hadoop's fields are there only for the clients that read them, and are never believed. A DataNode
//! cannot work out a password, so a block's identifier has the whole text in place of the claims. Hadoop's
//! clients send that in the clear with each transfer anyway.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::ToSocketAddrs;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use sengi_base::text::has_port;
use sengi_base::vint::{read_vint, write_text_object, write_vint};
use sengi_base::{Context, Result, fail};
use sengi_proto::transfer;

use super::{Credentials, Scope, Token};

/// Names a file of tokens, for Hadoop's clients.
pub const FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
pub const HDFS_KIND: &str = "HDFS_DELEGATION_TOKEN";
pub const SWEBHDFS_KIND: &str = "SWEBHDFS delegation";
const BLOCK_KIND: &str = "HDFS_BLOCK_TOKEN";

const MARK: &[u8] = b"sengi";
/// With the version of the format.
const FILE_MAGIC: &[u8] = b"HDTS\0";
const FILE_LIMIT: u64 = 1 << 20;

/// For a token of any kind but a block's.
pub fn for_namenode(token: &Token, renewer: &str) -> transfer::Token {
    let claims = token.claims();
    let mut fields = vec![0];
    let real_user = "";
    for name in [&claims.user, renewer, real_user] {
        write_text_object(name.as_bytes(), &mut fields);
    }
    let sequence = claims.id & i32::MAX as u64;
    let key = 0;
    for number in [claims.issued_ms, claims.expires_ms, sequence, key] {
        write_vint(number.min(i64::MAX as u64) as i64, &mut fields);
    }
    wrap(token, fields, token.head(), HDFS_KIND)
}

pub fn for_datanode(token: &Token) -> transfer::Token {
    let mut fields = Vec::new();
    write_vint(token.claims().expires_ms as i64, &mut fields);
    // The key's id, and the lengths of a user's and a pool's names in four bytes each.
    fields.extend([0; 9]);
    if let Scope::Block { block, .. } = token.claims().scope {
        write_vint(block.0 as i64, &mut fields);
    }
    // Four lists that are empty.
    fields.extend([0; 4]);
    wrap(token, fields, token.reveal().as_bytes(), BLOCK_KIND)
}

fn wrap(token: &Token, mut identifier: Vec<u8>, own_part: &[u8], kind: &str) -> transfer::Token {
    identifier.extend(own_part);
    identifier.extend((own_part.len() as u16).to_be_bytes());
    identifier.extend(MARK);
    transfer::Token {
        identifier,
        password: token.reveal().into(),
        kind: kind.to_owned(),
        service: String::new(),
    }
}

/// What an identifier has beside Hadoop's fields.
pub(super) fn own_part(identifier: &[u8]) -> Option<&[u8]> {
    let (rest, length) = identifier.strip_suffix(MARK)?.split_last_chunk()?;
    let start = rest.len().checked_sub(u16::from_be_bytes(*length).into())?;
    Some(&rest[start..])
}

fn write_token(token: &transfer::Token, out: &mut Vec<u8>) {
    let kind = token.kind.as_bytes();
    let service = token.service.as_bytes();
    for field in [&token.identifier, &token.password, kind, service] {
        write_text_object(field, out);
    }
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(read_vint(bytes).ok()?).ok()?;
    bytes.split_off(..length)
}

/// Gives the password of a token that is sengi's, and an empty one for any other.
fn take_password<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let identifier = take_field(bytes)?;
    let password = take_field(bytes)?;
    let _kind = take_field(bytes)?;
    let _service = take_field(bytes)?;
    Some(if identifier.ends_with(MARK) {
        password
    } else {
        &[]
    })
}

/// As WebHDFS passes a token.
pub fn url_text(token: &transfer::Token) -> String {
    let mut bytes = Vec::new();
    write_token(token, &mut bytes);
    BASE64.encode(bytes)
}

/// The text of sengi's token within that of one of Hadoop's.
pub fn from_url_text(text: &str) -> Option<String> {
    let bytes = BASE64.decode(text.trim_end_matches('=')).ok()?;
    let password = take_password(&mut &bytes[..])?;
    (!password.is_empty()).then(|| String::from_utf8_lossy(password).into_owned())
}

/// The content of a file for [`FILE_VARIABLE`]. Clients pick a token by its *service*, so there is a
/// copy for each way of naming the cluster. `names` are addresses or name services.
pub fn token_file(token: &Token, names: &[String]) -> Vec<u8> {
    let mut services = BTreeSet::new();
    for (scheme, kind) in [("hdfs", HDFS_KIND), ("swebhdfs", SWEBHDFS_KIND)] {
        for name in names {
            if !has_port(name) {
                services.insert((kind, format!("ha-{scheme}:{name}")));
                continue;
            }
            services.insert((kind, name.clone()));
            // Java looks for the IP address, and a name that has none is of no use to it.
            for address in name.to_socket_addrs().into_iter().flatten() {
                services.insert((kind, address.to_string()));
            }
        }
    }
    let mut file = FILE_MAGIC.to_vec();
    write_vint(services.len() as i64, &mut file);
    for (kind, service) in services {
        // A client fetches no token for a service that is among the aliases.
        let alias = match kind {
            HDFS_KIND => service.clone(),
            _ => format!("{service} {kind}"),
        };
        write_text_object(alias.as_bytes(), &mut file);
        let copy = transfer::Token {
            kind: kind.to_owned(),
            service,
            ..for_namenode(token, &token.claims().user)
        };
        write_token(&copy, &mut file);
    }
    let secret_keys = 0;
    write_vint(secret_keys, &mut file);
    file
}

/// The first of sengi's tokens in such a file.
pub fn find_in_file(content: &[u8]) -> Option<Token> {
    let mut bytes = content.strip_prefix(FILE_MAGIC)?;
    for _ in 0..read_vint(&mut bytes).ok()? {
        let _alias = take_field(&mut bytes)?;
        if let Ok(token) = Token::parse(&String::from_utf8_lossy(take_password(&mut bytes)?)) {
            return Some(token);
        }
    }
    None
}

pub fn read_file(path: &str) -> Result<Option<Token>> {
    let mut content = Vec::new();
    let file = std::fs::File::open(path).context(path)?;
    file.take(FILE_LIMIT)
        .read_to_end(&mut content)
        .context(path)?;
    Ok(find_in_file(&content))
}

/// For a Java program, which acts by the token in its file if that has one of sengi's.
pub fn credentials_from_environment() -> Result<Credentials> {
    let credentials = Credentials::from_environment()?;
    let files = std::env::var(FILE_VARIABLE).unwrap_or_default();
    for path in files.split(',').filter(|path| !path.trim().is_empty()) {
        // Hadoop too passes over a file that it cannot read.
        let Ok(Some(token)) = read_file(path.trim()) else {
            continue;
        };
        if credentials.trust().is_none() {
            fail!(
                InvalidInput,
                "jobs are submitted under TLS; set {} to the cluster's {}",
                super::AUTHORITY_VARIABLE,
                super::AUTHORITY_FILE
            );
        }
        return Ok(credentials.with_token(Some(token)));
    }
    Ok(credentials)
}

#[cfg(test)]
mod tests {
    use super::super::Claims;
    use super::super::token::ClusterKey;
    use super::*;

    fn token() -> Token {
        let scope = Scope::job(Default::default());
        ClusterKey::new([7; 32]).sign(&Claims::new("ann", scope, 1000, 5000))
    }

    #[test]
    fn a_token_comes_back_from_each_of_hadoops_forms() {
        let token = token();
        let wrapped = for_namenode(&token, "yarn");
        assert_eq!(own_part(&wrapped.identifier), Some(token.head()));
        assert_eq!(from_url_text(&url_text(&wrapped)).unwrap(), token.reveal());
        assert_eq!(from_url_text(token.reveal()), None);
        let file = token_file(&token, &["127.0.0.1:8020".to_owned()]);
        assert_eq!(find_in_file(&file).unwrap().reveal(), token.reveal());
    }

    #[test]
    fn an_identifier_holds_neither_the_signature_nor_the_hash() {
        let token = token();
        let bytes = BASE64.decode(token.reveal()).unwrap();
        let secrets = &bytes[token.head().len()..];
        assert_eq!(secrets.len(), 64 + 32);
        let identifier = for_namenode(&token, "").identifier;
        for secret in secrets.chunks(32) {
            assert!(!identifier.windows(32).any(|window| window == secret));
        }
    }
}
