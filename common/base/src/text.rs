//! Text for people to read.

use std::borrow::Cow;

use crate::{Result, fail};

/// Escapes control characters, so that a user's text cannot start a new line or steer a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

const NAME_LIMIT: usize = 255;

/// Checks the name of a user, group, node or lease holder, which is shown in listings and logs as
/// it is.
pub fn check_name(role: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > NAME_LIMIT || name.contains(char::is_control) {
        let name = abridge(name, 80);
        fail!(
            InvalidInput,
            "a {role} name has 1 to {NAME_LIMIT} bytes and no control characters: {name:?}"
        );
    }
    Ok(())
}

/// Drops the middle of a text that is longer than `limit` bytes.
pub fn abridge(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{head}...{tail}").into()
}

/// A size as Hadoop's `-h` prints it: `512`, `1 K`, `1.5 M`.
pub fn binary_size(bytes: u64) -> String {
    let mut power = bytes.max(1).ilog2() / 10;
    if power == 0 {
        return bytes.to_string();
    }
    let letter = |power: u32| char::from(b"KMGTPE"[power as usize - 1]);
    if bytes.trailing_zeros() >= 10 * power {
        return format!("{} {}", bytes >> (10 * power), letter(power));
    }
    let rounded = |power: u32| {
        let unit = (1u64 << (10 * power)) as f64;
        (bytes as f64 / unit * 10.0).round() / 10.0
    };
    // Rounding may reach the next unit.
    if rounded(power) >= 1024.0 {
        power += 1;
    }
    format!("{:.1} {}", rounded(power), letter(power))
}

/// A mode as `ls` prints it: `drwxr-xr-t`.
pub fn mode_letters(is_directory: bool, mode: u32) -> String {
    const STICKY: u32 = 0o1000;
    let mut letters = String::from(if is_directory { 'd' } else { '-' });
    for (position, letter) in "rwxrwxrwx".chars().enumerate() {
        let is_set = mode & (0o400 >> position) != 0;
        letters.push(if is_set { letter } else { '-' });
    }
    if mode & STICKY != 0 {
        let others_may_execute = mode & 0o001 != 0;
        letters.pop();
        letters.push(if others_may_execute { 't' } else { 'T' });
    }
    letters
}

/// `1 file`, `2 files`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `512 B` or `1.5 GiB`.
pub fn byte_size(bytes: u64) -> String {
    let unit = if bytes < 1024 { " B" } else { "iB" };
    binary_size(bytes) + unit
}

/// Such as `250 ms`, `4.2 s` or `3 min 5 s`.
pub fn span(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        0 => format!("{milliseconds} ms"),
        1..120 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        120..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    let host = match address.rsplit_once(':') {
        Some((host, _port)) => host,
        None => address,
    };
    host.trim_matches(['[', ']'])
}

/// The colons of an IPv6 address lie within its brackets.
pub fn has_port(address: &str) -> bool {
    let after_brackets = address.rsplit(']').next().unwrap_or_default();
    after_brackets.contains(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_as_hadoops_do() {
        let printed = [0, 1023, 1024, 1536, (1 << 20) - 1, 3 << 30, u64::MAX].map(binary_size);
        assert_eq!(
            printed,
            ["0", "1023", "1 K", "1.5 K", "1.0 M", "3 G", "16.0 E"]
        );
    }

    #[test]
    fn control_characters_are_escaped_and_other_scripts_are_not() {
        assert_eq!(one_line("a\nb\x1b[0m 日本"), "a\\nb\\u{1b}[0m 日本");
    }
}
