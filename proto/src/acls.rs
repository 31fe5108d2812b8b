//! The messages about ACLs, and the notation of `setfacl` and `getfacl`.

use std::fmt;

include!("../generated/sengi.acls.rs");

const KINDS: [(Kind, &str); 4] = [
    (Kind::User, "user"),
    (Kind::Group, "group"),
    (Kind::Mask, "mask"),
    (Kind::Other, "other"),
];

/// `r-x` for 5.
pub fn permission_letters(permission: u32) -> &'static str {
    ["---", "--x", "-w-", "-wx", "r--", "r-x", "rw-", "rwx"][permission as usize & 7]
}

/// Reads entries such as `user:ann:rw-,default:group::r-x`. Those that are to be removed have no
/// permissions.
pub fn parse_entries(spec: &str, change: Change) -> Result<Vec<AclEntry>, String> {
    let mut entries = Vec::new();
    for text in spec.split(',').map(str::trim) {
        if !text.is_empty() {
            entries.push(parse_entry(text, change)?);
        }
    }
    Ok(entries)
}

fn parse_entry(text: &str, change: Change) -> Result<AclEntry, String> {
    let mut entry = AclEntry::default();
    let mut fields = text.split(':').peekable();
    if fields.next_if_eq(&"default").is_some() {
        entry.set_scope(Scope::Default);
    }
    let kind = fields.next().unwrap_or_default();
    match KINDS
        .iter()
        .find(|(_, name)| name.eq_ignore_ascii_case(kind))
    {
        Some(&(kind, _)) => entry.set_kind(kind),
        None => return Err(format!("Invalid type of acl in <aclSpec> :{text}")),
    }
    let name = fields.next().unwrap_or_default();
    if !name.is_empty() {
        entry.name = Some(name.to_owned());
    }
    if change != Change::RemoveEntries {
        let letters = fields.next().unwrap_or_default();
        match (0..8).find(|&bits| permission_letters(bits) == letters) {
            Some(bits) => entry.permission = bits,
            None => return Err(format!("Invalid permission in <aclSpec> : {text}")),
        }
    }
    if fields.any(|field| !field.is_empty()) {
        return Err(format!("Invalid <aclSpec> : {text}"));
    }
    Ok(entry)
}

impl fmt::Display for AclEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scope() == Scope::Default {
            f.write_str("default:")?;
        }
        let (_, kind) = KINDS[self.kind() as usize];
        let letters = permission_letters(self.permission);
        write!(f, "{kind}:{}:{letters}", self.name())
    }
}

impl AclStatus {
    /// The whole ACL in its order, with the entries that the mode holds.
    pub fn all_entries(&self) -> Vec<AclEntry> {
        let mode = self.mode.unwrap_or_default().bits;
        let from_mode = |kind: Kind, shift: u32| AclEntry {
            kind: kind.into(),
            scope: Scope::Access.into(),
            permission: mode >> shift & 7,
            name: None,
        };
        let (access, default): (Vec<_>, Vec<_>) = self
            .entries
            .iter()
            .cloned()
            .partition(|entry| entry.scope() == Scope::Access);
        // The group's bits are the mask, once there is anything to mask.
        let middle = if access.is_empty() {
            Kind::Group
        } else {
            Kind::Mask
        };
        let mut entries = vec![from_mode(Kind::User, 6)];
        entries.extend(access);
        entries.extend([from_mode(middle, 3), from_mode(Kind::Other, 0)]);
        entries.extend(default);
        entries
    }
}
