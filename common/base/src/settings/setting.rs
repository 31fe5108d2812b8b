//! What declares one setting: its names, its default, and how its text is parsed.

/// What is known of a setting, apart from its type.
pub struct Description {
    pub name: &'static str,
    pub old_names: &'static [&'static str],
    pub default: &'static str,
    pub about: &'static str,
    pub(super) check: fn(&str) -> Result<(), String>,
}

/// The key by which a setting is read as a `T`.
pub struct Setting<T> {
    pub name: &'static str,
    pub(super) default: &'static str,
    pub(super) parse: fn(&str) -> Result<T, String>,
}
