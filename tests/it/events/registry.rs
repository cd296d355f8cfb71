//! tests/schema_registry.py, which stands in for Confluent's Schema Registry.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::project::{in_repository, stock_python};

pub(super) struct Registry {
    process: Child,
    pub(super) url: String,
}

impl Registry {
    pub(super) fn start(arguments: &[&str]) -> Option<Self> {
        let mut python = stock_python()?;
        python
            .arg(in_repository("tests/schema_registry.py"))
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut registry = Self { process: python.spawn().unwrap(), url: String::new() };
        registry.url = BufReader::new(registry.process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Some(registry)
    }
}

impl Drop for Registry {
    /// Waiting closes its stdin, which ends it.
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}
