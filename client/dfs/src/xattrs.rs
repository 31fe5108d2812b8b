//! A file system's extended attributes, and the ways in which Hadoop writes their values as text.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sengi_base::{ErrorKind, Result, error, tolerating};
use sengi_proto::xattrs::{
    CREATE, GetXattrsRequest, REPLACE, RemoveXattrRequest, SetXattrRequest, Xattr,
};

use crate::filesystem::FileSystem;

pub fn named(name: &str) -> Result<Xattr> {
    Xattr::named(name).map_err(|why| error!(InvalidInput, "{why}"))
}

/// A file system that does not know the call has none.
pub fn xattrs_if_any(fs: &FileSystem, path: &str) -> Result<BTreeMap<String, Vec<u8>>> {
    tolerating(ErrorKind::Unsupported, fs.xattrs(path))
}

impl FileSystem {
    /// The extended attributes that the caller may see, by names such as `user.origin`.
    pub fn xattrs(&self, path: &str) -> Result<BTreeMap<String, Vec<u8>>> {
        self.get_xattrs(path, Vec::new())
    }

    /// The value of an extended attribute that must exist.
    pub fn xattr(&self, path: &str, name: &str) -> Result<Vec<u8>> {
        let value = self
            .get_xattrs(path, vec![named(name)?])?
            .into_values()
            .next();
        value.ok_or_else(|| error!(NoSuchAttribute, "{path} has no attribute {name}"))
    }

    fn get_xattrs(&self, path: &str, wanted: Vec<Xattr>) -> Result<BTreeMap<String, Vec<u8>>> {
        let path = self.resolve(path)?;
        let mut values = BTreeMap::new();
        for xattr in self
            .call("getXAttrs", GetXattrsRequest { path, wanted })?
            .xattrs
        {
            values.insert(xattr.full_name(), xattr.value.unwrap_or_default());
        }
        Ok(values)
    }

    /// Adds or replaces an extended attribute. Names start with `user.`, or for the superuser `trusted.`.
    pub fn set_xattr(&self, path: &str, name: &str, value: &[u8]) -> Result<()> {
        let request = SetXattrRequest {
            path: self.resolve(path)?,
            xattr: Xattr {
                value: Some(value.to_vec()),
                ..named(name)?
            },
            flags: CREATE | REPLACE,
        };
        self.call("setXAttr", request)?;
        Ok(())
    }

    /// Removes an extended attribute that must exist.
    pub fn remove_xattr(&self, path: &str, name: &str) -> Result<()> {
        let request = RemoveXattrRequest {
            path: self.resolve(path)?,
            xattr: named(name)?,
        };
        self.call("removeXAttr", request)?;
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Encoding {
    Text,
    Hex,
    Base64,
}

impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "text" => Some(Self::Text),
            "hex" => Some(Self::Hex),
            "base64" => Some(Self::Base64),
            _ => None,
        }
    }

    pub fn encode(self, value: &[u8]) -> String {
        match self {
            Self::Text => format!("\"{}\"", String::from_utf8_lossy(value)),
            Self::Hex => format!("0x{}", hex::encode(value)),
            Self::Base64 => format!("0s{}", BASE64_STANDARD.encode(value)),
        }
    }
}

/// Takes what any [`Encoding`] gives. Other text stands for itself.
pub fn decode(text: &str) -> Result<Vec<u8>> {
    if let Some(quoted) = text
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        return Ok(quoted.into());
    }
    let refusal = |kind| {
        error!(
            InvalidInput,
            "the value {text} is not {kind}; put text in double quotes"
        )
    };
    match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => hex::decode(digits).map_err(|_| refusal("hexadecimal")),
        Some(("0s" | "0S", digits)) => BASE64_STANDARD
            .decode(digits)
            .map_err(|_| refusal("Base64")),
        _ => Ok(text.into()),
    }
}
