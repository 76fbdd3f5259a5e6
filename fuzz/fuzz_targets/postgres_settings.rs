//! Connection strings, password files and service files.
//!
//! The parsers are private, and the public function that calls them connects to a server. They
//! depend on no other module, so their files are included here.

#![no_main]
#![expect(dead_code, reason = "the store reads more fields than this target")]

#[path = "../../crates/hooks-postgres/src/connection/connection_string.rs"]
mod connection_string;
#[path = "../../crates/hooks-postgres/src/connection/password_file.rs"]
mod password_file;
#[path = "../../crates/hooks-postgres/src/connection/service_file.rs"]
mod service_file;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use self::connection_string::parse_connection_string;
use self::password_file::find_password;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    find_password(data, ["db", "5432", "shop", "app"]);
    service_file::find_service(data, "shop");
    let Ok(text) = str::from_utf8(data) else { return };
    for prefix in ["", "postgres://"] {
        parse_connection_string(&format!("{prefix}{text}")).ok();
    }

    // Any password is read back from each escaped form.
    let expected = [("password".to_owned(), data.to_vec())];
    let escaped = text.replace('\\', r"\\").replace('\'', r"\'").replace(':', r"\:");
    let url = format!("postgres://?password={}", percent_encode(data, NON_ALPHANUMERIC));
    for string in [format!("password='{escaped}'"), url] {
        assert_eq!(parse_connection_string(&string).expect("it is escaped").named, expected);
    }
    if !text.contains('\n') {
        let file = format!("*:*:*:*:{escaped}\r\n");
        assert_eq!(find_password(file.as_bytes(), [""; 4]).as_deref(), Some(data));
    }
});
