//! The syntax of libpq's password file: lines of `host:port:dbname:user:password`.

/// Returns the password of the first line that matches `host`, `port`, `dbname` and `user`.
pub(super) fn find_password(file: &[u8], key: [&str; 4]) -> Option<Vec<u8>> {
    file.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#")).find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for expected in key {
            let is_wildcard = rest.starts_with(b"*:");
            let (field, after_field) = split_field(rest);
            rest = after_field?;
            if !is_wildcard && field != expected.as_bytes() {
                return None;
            }
        }
        Some(split_field(rest).0)
    })
}

/// Returns the unescaped first field of `line`, and what follows its `:` if it has one.
fn split_field(mut line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut field = Vec::new();
    loop {
        match line {
            [] => return (field, None),
            [b':', rest @ ..] => return (field, Some(rest)),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                field.push(*byte);
                line = rest;
            }
        }
    }
}
