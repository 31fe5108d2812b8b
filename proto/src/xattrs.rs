//! The messages about extended attributes, and their names.

include!("../generated/sengi.xattrs.rs");

// The flags of a request to set one.
pub const CREATE: u32 = 1;
pub const REPLACE: u32 = 2;

impl Xattr {
    /// Takes a name with its namespace, such as `user.origin`.
    pub fn named(full_name: &str) -> Result<Self, String> {
        if let Some((prefix, name)) = full_name.split_once('.')
            && let Some(namespace) = Namespace::from_str_name(&prefix.to_ascii_uppercase())
            && !name.is_empty()
        {
            return Ok(Self {
                namespace: namespace.into(),
                name: name.to_owned(),
                value: None,
            });
        }
        Err(format!(
            "An XAttr name is user.NAME or trusted.NAME, unlike {full_name:?}"
        ))
    }

    pub fn full_name(&self) -> String {
        let prefix = self.namespace().as_str_name().to_ascii_lowercase();
        format!("{prefix}.{}", self.name)
    }
}
