//! The modes that `chmod` takes: octal, or changes such as `u+x,go-w`.

/// The mode that `text` gives a file or folder that has `old`, if the text is valid.
pub fn apply(text: &str, old: u32, is_directory: bool) -> Option<u32> {
    if let Ok(mode) = u32::from_str_radix(text, 8) {
        return (mode <= 0o1777 && text.len() >= 3).then_some(mode);
    }
    text.split(',').try_fold(old, |mode, clause| {
        let (who, rest) = clause.trim().split_at(clause.trim().find(['+', '-', '='])?);
        let (operator, letters) = rest.split_at(1);
        let class = |letter| {
            "ugoa"
                .find(letter)
                .map(|index| [0o700, 0o070, 0o1007, 0o1777][index])
        };
        let scope = who
            .chars()
            .try_fold(if who.is_empty() { 0o1777 } else { 0 }, |all, it| {
                Some(all | class(it)?)
            })?;
        let bits = letters.chars().try_fold(0, |all, letter| match letter {
            'r' => Some(all | 0o444),
            'w' => Some(all | 0o222),
            'X' if !is_directory && old & 0o111 == 0 => Some(all),
            'x' | 'X' => Some(all | 0o111),
            't' => Some(all | 0o1000),
            _ => None,
        })? & scope;
        match operator {
            "=" => Some(mode & !scope | bits),
            _ if letters.is_empty() => None,
            "+" => Some(mode | bits),
            _ => Some(mode & !bits),
        }
    })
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
