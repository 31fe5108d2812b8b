//! The modes that `chmod` takes: octal, or changes such as `u+x,go-w`.

const ALL_BITS: u32 = 0o1777;
const EXECUTE: u32 = 0o111;

/// A mode that is valid for one file is valid for all.
pub fn is_valid(text: &str) -> bool {
    apply(text, 0, false).is_some()
}

/// The mode that `text` gives a file or folder that has `old`, if the text is valid.
pub fn apply(text: &str, old: u32, is_directory: bool) -> Option<u32> {
    if let Ok(mode) = u32::from_str_radix(text, 8) {
        if mode > ALL_BITS || text.len() < 3 {
            return None;
        }
        return Some(mode);
    }
    let is_executable = is_directory || old & EXECUTE != 0;
    let mut mode = old;
    for clause in text.split(',').map(str::trim) {
        let (who, rest) = clause.split_at(clause.find(['+', '-', '='])?);
        let (operator, letters) = rest.split_at(1);
        let scope = scope_of(who)?;
        let bits = bits_of(letters, is_executable)? & scope;
        mode = match operator {
            "=" => (mode & !scope) | bits,
            _ if letters.is_empty() => return None,
            "+" => mode | bits,
            _ => mode & !bits,
        };
    }
    Some(mode)
}

/// The bits that belong to classes such as `go`. The sticky bit goes with the others.
fn scope_of(who: &str) -> Option<u32> {
    if who.is_empty() {
        return Some(ALL_BITS);
    }
    let mut scope = 0;
    for letter in who.chars() {
        scope |= match letter {
            'u' => 0o700,
            'g' => 0o070,
            'o' => 0o1007,
            'a' => ALL_BITS,
            _ => return None,
        };
    }
    Some(scope)
}

/// The bits that permissions such as `rw` stand for, in all classes.
fn bits_of(letters: &str, is_executable: bool) -> Option<u32> {
    let mut bits = 0;
    for letter in letters.chars() {
        bits |= match letter {
            'r' => 0o444,
            'w' => 0o222,
            'X' if !is_executable => 0,
            'x' | 'X' => EXECUTE,
            't' => 0o1000,
            _ => return None,
        };
    }
    Some(bits)
}

#[cfg(test)]
mod tests {
    use super::apply;

    #[test]
    fn symbolic_and_octal_modes_change_what_they_name() {
        assert_eq!(apply("g+w,o-rx", 0o755, false), Some(0o770));
        assert_eq!(apply("go=", 0o755, false), Some(0o700));
        assert_eq!(
            [false, true].map(|is_directory| apply("a+X", 0o644, is_directory)),
            [Some(0o644), Some(0o755)]
        );
        assert_eq!(apply("+t", 0o777, true), Some(0o1777));
        assert_eq!(
            ["999", "7", "u+", "z+r", ""].map(|text| apply(text, 0, false)),
            [None; 5]
        );
    }
}
