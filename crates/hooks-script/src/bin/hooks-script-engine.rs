//! The child process of a [`hooks_script::JavaScript`] transformer.

fn main() -> std::io::Result<()> {
    hooks_script::run_engine()
}
