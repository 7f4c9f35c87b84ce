//! Pipelines unlike the listings one. Each has views, and a click on every fourth.

use std::fmt::Write;

use rand::Rng;
use rand::rngs::StdRng;

const START_MS: u64 = 1_772_928_000_000;

#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub name: &'static str,
    /// Added to every key.
    key_padding: usize,
    /// Declared besides the four that all have.
    columns: usize,
    rollups: usize,
    undeclared: usize,
    is_nested: bool,
}

pub fn all() -> [Shape; 6] {
    let plain = Shape { name: "plain", columns: 4, rollups: 1, ..Shape::default() };
    [
        plain,
        Shape { name: "long keys", key_padding: 190, ..plain },
        Shape { name: "100 columns", columns: 96, ..plain },
        Shape { name: "ten rollups", rollups: 10, ..plain },
        Shape { name: "40 undeclared", undeclared: 40, ..plain },
        Shape { name: "nested", is_nested: true, ..plain },
    ]
}

impl Shape {
    pub fn pipeline(&self) -> String {
        let column = |number: usize| {
            let (kind, path) = (["int", "text"][number % 2], if self.is_nested { "context." } else { "" });
            format!("c{number} = {{ type = \"{kind}\", from = \"{path}c{number}\" }}\n")
        };
        let rollup = |number: usize| {
            let (grain, by) = (["day", "hour"][number % 2], number % 4);
            format!(
                "[rollup.r{number}]\nsql = \"select shop, date_trunc('{grain}', event_time) as at, c{by}, count(*) as n, \
                 sum(price) as price from visit_events where price <> {} group by all\"\n",
                -1 - number as i64
            )
        };
        format!(
            "[stream.views]\ntime = \"ts\"\nid = [\"key\"]\n\
             [stream.views.columns]\nts = \"timestamp\"\nkey = \"text\"\nshop = \"int\"\nprice = \"int\"\n{}\
             [stream.clicks]\ntime = \"ts\"\ncolumns = {{ ts = \"timestamp\", key = \"text\" }}\n\
             [session.visit]\nroot = \"views\"\nkey = [\"key\"]\nwithin = {{ clicks = \"1h\" }}\n{}",
            (0..self.columns).map(column).collect::<String>(),
            (0..self.rollups).map(rollup).collect::<String>()
        )
    }

    /// Whether files of its table's columns can be loaded again.
    pub fn is_flat(&self) -> bool {
        !self.is_nested && self.undeclared == 0
    }

    fn opening(&self, number: u64, delay_ms: u64) -> String {
        let (time, key) = (START_MS + 50 * number + delay_ms, number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        format!("{{\"ts\":{time},\"key\":\"{}{key:016x}\"", "k".repeat(self.key_padding))
    }

    pub fn view(&self, number: u64, random: &mut StdRng) -> String {
        let mut line = self.opening(number, 0);
        let (shop, price) = (random.random_range(0..1000), random.random_range(0..10_000));
        _ = write!(line, ",\"shop\":{shop},\"price\":{price},{}", if self.is_nested { "\"context\":{" } else { "" });
        let names = (0..self.columns).map(|at| ('c', at)).chain((0..self.undeclared).map(|at| ('x', at)));
        for (prefix, at) in names {
            let (quote, value) = (["", "\""][at % 2], random.random_range(0..20));
            _ = write!(line, "\"{prefix}{at}\":{quote}{value}{quote},");
        }
        line.pop();
        line + if self.is_nested { "}}\n" } else { "}\n" }
    }

    pub fn click(&self, number: u64) -> String {
        self.opening(number, 5000) + "}\n"
    }
}
