//! The syntax of `postgres://` URLs and `key=value` strings.
//!
//! No error quotes the input, because a badly escaped password can end up in any part of it.

use percent_encoding::percent_decode_str;

pub(super) const SYNTAX_HELP: &str = "write postgres://user:password@host:5432/database, with \
    special characters percent-encoded, or host=… user=… dbname=…";

/// A parameter's name and its unescaped value. A password need not be UTF-8.
pub(super) type Pair = (String, Vec<u8>);

/// The parameters of a connection string.
#[derive(Default)]
pub(super) struct ConnectionString {
    /// Those that a URL gives by position: `user`, `password`, `host`, `port` and `dbname`.
    pub(super) positional: Vec<Pair>,
    /// Those that are written with a name, in order. The names are not validated.
    pub(super) named: Vec<Pair>,
}

pub(super) fn parse_connection_string(text: &str) -> Result<ConnectionString, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let parsed = match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
        Some(url) => parse_url(url),
        None => parse_pairs(text),
    };
    parsed.map_err(|cause| format!("the connection string is malformed: {cause}; {SYNTAX_HELP}"))
}

/// Parses `[user[:password]@][host[:port][,…]][/dbname][?key=value[&…]]`.
fn parse_url(url: &str) -> Result<ConnectionString, &'static str> {
    let (credentials, rest) = split_credentials(url);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    if !password.is_empty() && location.contains('@') {
        return Err("it has a second `@`, which must be written as %40");
    }
    let (authority, dbname) = location.split_once('/').unwrap_or((location, ""));
    let (hosts, ports) = parse_authority(authority)?;

    let mut parsed = ConnectionString::default();
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            parsed.positional.push((key.to_owned(), decode_component(value)));
        }
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("a query parameter has no `=`")?;
        let key = String::from_utf8_lossy(&decode_component(key)).into_owned();
        parsed.named.push(match (key.as_str(), value) {
            // JDBC's spelling, which libpq accepts in a URL.
            ("ssl", "true") => ("sslmode".to_owned(), b"require".to_vec()),
            _ => (key, decode_component(value)),
        });
    }
    Ok(parsed)
}

/// Splits `url` at the `@` that ends the credentials. A `?` in the password needs no escape. Nor
/// does a `/`, unless the text before it is a valid host and port.
fn split_credentials(url: &str) -> (&str, &str) {
    let Some((credentials, rest)) = url.split_once('@') else { return ("", url) };
    let Some((before_path, _)) = credentials.split_once('/') else { return (credentials, rest) };
    let authority = before_path.split('?').next().unwrap_or_default();
    if parse_authority(authority).is_ok() { ("", url) } else { (credentials, rest) }
}

/// Converts `host[:port][,…]` to comma-separated lists of hosts and of ports.
fn parse_authority(authority: &str) -> Result<(String, String), &'static str> {
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for entry in authority.split(',') {
        let (host, port) = match entry.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']') {
                None | Some(("", _)) => return Err("an IPv6 address is empty or has no `]`"),
                Some((address, "")) => (address, ""),
                Some((address, rest)) => {
                    (address, rest.strip_prefix(':').ok_or("`]` is not followed by `:` or `/`")?)
                }
            },
            None => entry.split_once(':').unwrap_or((entry, "")),
        };
        if !decode_component(port).iter().all(u8::is_ascii_digit) {
            return Err("the port is not a number");
        }
        hosts.push(host);
        ports.push(port);
    }
    Ok((hosts.join(","), ports.join(",")))
}

fn decode_component(text: &str) -> Vec<u8> {
    percent_decode_str(text.trim_matches(' ')).collect()
}

fn parse_pairs(mut text: &str) -> Result<ConnectionString, &'static str> {
    let mut parsed = ConnectionString::default();
    while !text.is_empty() {
        let (key, after_key) = text.split_once('=').ok_or("a parameter has no `=`")?;
        let key = key.trim_end_matches(is_space);
        if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("a parameter has no `=`, or a value with spaces is not in single quotes");
        }
        let value_start = after_key.trim_start_matches(is_space);
        let (value, rest) = split_value(value_start).ok_or("a single quote is not closed")?;
        parsed.named.push((key.to_owned(), value.into_bytes()));
        text = rest.trim_start_matches(is_space);
    }
    Ok(parsed)
}

/// Returns the unescaped value at the start of `text` and what follows it, or `None` if its quote
/// is not closed.
fn split_value(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('\'');
    let mut chars = text[usize::from(is_quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            None if is_quoted => return None,
            None => return Some((value, "")),
            Some('\'') if is_quoted => return Some((value, chars.as_str())),
            Some(space) if is_space(space) && !is_quoted => return Some((value, chars.as_str())),
            Some('\\') => value.extend(chars.next()),
            Some(other) => value.push(other),
        }
    }
}

/// C's `isspace`. A no-break space is part of a value.
fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}
