//! The operations on extended attributes.

use sengi_base::Result;
use sengi_dfs::xattrs::{Encoding, decode, named};
use sengi_proto::xattrs::{self as wire, CREATE, REPLACE, Xattr};
use serde_json::{Value, json};

use super::operation::Operation;
use crate::parameters::invalid;

const NAME: &str = "xattr.name";

pub async fn get(operation: &Operation) -> Result<Value> {
    let encoding = operation.parameters.text("encoding").unwrap_or("text");
    let encoding = Encoding::named(encoding).ok_or_else(|| invalid("encoding", encoding))?;
    // The one parameter that may be given several times.
    let query = operation.head.uri.query().unwrap_or_default();
    let mut wanted = Vec::new();
    for (parameter, name) in form_urlencoded::parse(query.as_bytes()) {
        if parameter.eq_ignore_ascii_case(NAME) {
            wanted.push(named(&name)?);
        }
    }
    let path = operation.path.clone();
    let mut found = Vec::new();
    for xattr in operation
        .ask(wire::GetXattrsRequest { path, wanted })
        .await?
        .xattrs
    {
        let value = (!xattr.value().is_empty()).then(|| encoding.encode(xattr.value()));
        found.push(json!({"name": xattr.full_name(), "value": value}));
    }
    Ok(json!({"XAttrs": found}))
}

/// Hadoop gives the names as JSON within a string.
pub async fn list(operation: &Operation) -> Result<Value> {
    let path = operation.path.clone();
    let found = operation.ask(wire::ListXattrsRequest { path }).await?;
    let names: Value = found.xattrs.iter().map(Xattr::full_name).collect();
    Ok(json!({"XAttrNames": names.to_string()}))
}

pub async fn set(operation: &Operation) -> Result<()> {
    let parameters = &operation.parameters;
    let mut flags = 0;
    for flag in parameters.required("flag")?.split(',') {
        flags |= match flag.trim().to_uppercase().as_str() {
            "CREATE" => CREATE,
            "REPLACE" => REPLACE,
            _ => return Err(invalid("flag", flag)),
        };
    }
    let mut xattr = named(parameters.required(NAME)?)?;
    xattr.value = parameters.text("xattr.value").map(decode).transpose()?;
    let path = operation.path.clone();
    operation
        .ask(wire::SetXattrRequest { path, xattr, flags })
        .await?;
    Ok(())
}

pub async fn remove(operation: &Operation) -> Result<()> {
    let request = wire::RemoveXattrRequest {
        path: operation.path.clone(),
        xattr: named(operation.parameters.required(NAME)?)?,
    };
    operation.ask(request).await?;
    Ok(())
}
