fn main() -> std::process::ExitCode {
    let refuse = |_| {
        eprintln!("headrace: `show` and `export` need the command that comes with the Python package");
        1
    };
    headrace_cli::run(std::env::args_os()).unwrap_or_else(refuse).into()
}
