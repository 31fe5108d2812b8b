//! Text for people to read.

use std::borrow::Cow;

/// Escapes control characters, so that a user's text cannot start a new line or steer a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_debug().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

const NAME_LIMIT: usize = 255;

/// Checks the name of a user, group, node or lease holder, which is shown in listings and logs as it is.
pub fn check_name(role: &str, name: &str) -> crate::Result<()> {
    if name.is_empty() || name.len() > NAME_LIMIT || name.contains(char::is_control) {
        let name = abridge(name, 80);
        crate::fail!(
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
    let (head, tail) = (
        text.floor_char_boundary(limit / 2),
        text.ceil_char_boundary(text.len() - limit / 2),
    );
    format!("{}...{}", &text[..head], &text[tail..]).into()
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
    let tenths = |power: u32| (bytes as f64 / (1u64 << (10 * power)) as f64 * 10.0).round() / 10.0;
    power += u32::from(tenths(power) >= 1024.0);
    format!("{:.1} {}", tenths(power), letter(power))
}

/// A mode as `ls` prints it: `drwxr-xr-t`.
pub fn mode_letters(is_directory: bool, mode: u32) -> String {
    let bits = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(letter, bit)| if mode >> bit & 1 == 1 { letter } else { '-' });
    let mut letters: String = std::iter::once(if is_directory { 'd' } else { '-' })
        .chain(bits)
        .collect();
    if mode & 0o1000 != 0 {
        letters.replace_range(9.., if mode & 1 == 1 { "t" } else { "T" });
    }
    letters
}

/// `1 file`, `2 files`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    address
        .rsplit_once(':')
        .map_or(address, |parts| parts.0)
        .trim_matches(['[', ']'])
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
