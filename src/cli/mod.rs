//! The command line, compatible with the Go controllers'.
//!
//! It is parsed by hand because every problem must be named in one run, and clap stops at the first.

mod container;
mod controllers;
mod help;
mod options;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use container::with_controllers_flags;
pub use controllers::{Controllers, RouteRequest};
pub use options::{Command, Format, Options, provider_required};

/// What a command line asks for: work with these options, or only a text to print.
#[derive(Debug)]
pub enum Request {
    Work(Box<Options>),
    Print(String),
}

/// Reads the arguments after the program's name, or names every problem with them.
pub fn parse(
    arguments: impl IntoIterator<Item = String>,
    providers: &[&str],
) -> Result<Request, Vec<String>> {
    let mut given = syntax::split(arguments);
    if given.text("help").as_deref() == Some("all") {
        return Ok(Request::Print(help::all_flags(providers)));
    }
    if given.switch("help") {
        return Ok(Request::Print(help::text(&given.words, providers)));
    }
    if given.is_set("version") && given.text("version").as_deref() != Some("false") {
        return Ok(Request::Print(format!("ccm-rs {}", env!("CARGO_PKG_VERSION"))));
    }
    let options = Options::read(&mut given, providers);
    if given.problems.is_empty() { Ok(Request::Work(Box::new(options))) } else { Err(given.problems) }
}

/// What another process's command line asks for, whatever else is wrong with it.
pub fn controllers_of(arguments: impl IntoIterator<Item = String>) -> Controllers {
    controllers::read(&mut syntax::split(arguments))
}

/// The options on another process's command line, whatever else is wrong with it.
pub fn options_of(arguments: impl IntoIterator<Item = String>) -> Options {
    Options::read(&mut syntax::split(arguments), &[])
}
