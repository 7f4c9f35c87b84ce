//! The harness's sum of a feed, with calls that panic on failure.

use std::ops::{Deref, DerefMut};

use trueup_harness::feed;
use trueup_harness::launcher::Client;

use crate::support::Must;

#[derive(Clone, Default)]
pub struct Sum(feed::Sum);

impl Sum {
    #[track_caller]
    pub fn take(&mut self, line: &str) {
        self.0.take(line).must();
    }

    #[track_caller]
    pub fn assert_equals(&self, client: &Client, table: &str) {
        feed::compare(std::slice::from_ref(&self.0), client, table).must();
    }

    /// Catches up, and must then equal the table.
    #[track_caller]
    pub fn check(&mut self, client: &Client, table: &str) {
        self.catch_up(client, table).must();
        self.assert_equals(client, table);
    }
}

impl Deref for Sum {
    type Target = feed::Sum;

    fn deref(&self) -> &feed::Sum {
        &self.0
    }
}

impl DerefMut for Sum {
    fn deref_mut(&mut self) -> &mut feed::Sum {
        &mut self.0
    }
}
