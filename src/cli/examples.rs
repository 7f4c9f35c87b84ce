//! The examples at the end of each `--help`.

use clap::Command;

const OVERVIEW: &str = "\
To start:
  trueup demo --serve    then open http://127.0.0.1:7474
  trueup COMMAND --help  has examples

Environment:
  TRUEUP_TOKEN       the token that client commands send
  TRUEUP_LOG         filters the log: debug, trueup=warn
  TRUEUP_LOG_FORMAT  text or json";

/// Each goes to the command that it names.
const EXAMPLES: &str = r#"
trueup demo --serve
trueup init logs/ --timezone Europe/Berlin > pipeline.toml
trueup check pipeline.toml logs/
trueup run pipeline.toml --data store
trueup run pipeline.toml --data s3://bucket/store --cache /var/cache/trueup --memory 4GiB
trueup load logs/
trueup load clicks=clicks-0308.csv sales=exports/
trueup refresh campaigns
trueup send 'clicks=/var/log/ads/clicks.log*' --follow
trueup sources
trueup sources resume clicks --from earliest
trueup status
trueup status --verify
trueup query 'select day, sum(clicks) from seller_daily group by day order by day'
trueup query 'select * from clicks' --format parquet --output clicks.parquet
trueup report submit 'select * from clicks' --output clicks.csv
trueup report list
trueup lookup ad request_id=r17 slot=1
trueup subscribe seller_daily --snapshot
trueup replay --rejected --stream clicks
trueup replay --route billing --from 2026-03-01 --to 2026-03-07
trueup correct --day 2026-03-08 --preview cleaned/
trueup correct --day 2026-03-08 cleaned/
trueup correct --day 2026-03-01 --to 2026-03-07 --from s3://warehouse/cleaned --backfill --detach
trueup undo c3f9a1b2c4d5e
trueup jobs
trueup jobs show c3f9a1b2c4d5e --wait
trueup apply pipeline.toml --dry-run
trueup checkpoint
trueup purge
trueup promote --url http://127.0.0.1:7484
trueup export seller_daily exports/seller_daily
trueup compare queries.sql --postgres postgres://analyst@db/ads
trueup token create boss --role admin
trueup token create seller-42 --tenant seller_id=42
trueup completions bash > ~/.local/share/bash-completion/completions/trueup
"#;

fn examples_of(command: &Command) -> impl Iterator<Item = &'static str> {
    EXAMPLES.lines().filter(|line| line.split(' ').nth(1) == Some(command.get_name()))
}

pub(super) fn add_to(program: Command) -> Command {
    program.after_help(OVERVIEW).mut_subcommands(|command| {
        let help = examples_of(&command).fold("Examples:".to_owned(), |help, line| format!("{help}\n  {line}"));
        command.after_help(help)
    })
}

#[cfg(test)]
#[test]
fn every_command_has_examples_and_they_parse() {
    let program = <super::Arguments as clap::CommandFactory>::command();
    for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
        assert!(examples_of(command).next().is_some(), "`{command}` has no example");
        for example in examples_of(command) {
            let pieces = example.split(" > ").next().unwrap().split('\'').enumerate();
            let words =
                pieces.flat_map(|(at, text)| if at % 2 == 1 { vec![text] } else { text.split_whitespace().collect() });
            assert_eq!(program.clone().try_get_matches_from(words).err().map(|error| error.to_string()), None);
        }
    }
}
