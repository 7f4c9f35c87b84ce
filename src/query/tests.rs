mod dialect;
mod direct;
mod everyday;
mod memory;
mod outputs;
mod tables;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

use super::*;
use crate::pipeline::tests::SHOP;
use memory::Memory;

struct Fixture {
    queries: Queries,
    source: Arc<Memory>,
    _spill: tempfile::TempDir,
}

impl Fixture {
    fn new(pipeline: &str, memory_bytes: usize) -> Self {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let pipeline = Arc::new(Pipeline::parse(pipeline, "shop.toml").unwrap());
        let spill = tempfile::tempdir().unwrap();
        let queries = Queries::new(pipeline.clone(), RUNTIME.handle().clone(), memory_bytes, spill.path(), 2).unwrap();
        let source = Arc::new(Memory { pipeline, scans: Default::default(), lookups: Default::default() });
        Self { queries, source, _spill: spill }
    }

    fn shop() -> Self {
        Self::new(SHOP, 64 << 20)
    }

    fn with_rollup(sql: &str) -> Self {
        Self::new(&format!("{SHOP}[rollup.r]\nsql = \"\"\"{sql}\"\"\""), 64 << 20)
    }

    fn write(&self, sql: &str, output: Output) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        write_answer(self.queries.run(self.source.clone(), sql, &Arc::default())?, output, &mut bytes)?;
        Ok(bytes)
    }

    fn text(&self, sql: &str, output: Output) -> String {
        String::from_utf8(self.write(sql, output).unwrap_or_else(|error| panic!("{error}: {sql}"))).unwrap()
    }

    /// The rows as CSV, with a space between them.
    fn rows(&self, sql: &str) -> String {
        self.text(sql, Output::Csv).lines().skip(1).collect::<Vec<_>>().join(" ")
    }

    fn error(&self, sql: &str) -> Error {
        self.write(sql, Output::Csv).map(String::from_utf8).expect_err(sql)
    }

    /// Reports every query whose rows are not the expected ones.
    fn check(&self, cases: &[(&str, &str)]) {
        let found = cases.iter().map(|(sql, expected)| (sql, expected, self.rows(sql)));
        let wrong: Vec<_> = found.filter(|(_, expected, found)| *expected != found).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }
}
