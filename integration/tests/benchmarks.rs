//! The manual's commands for the benchmarks, run whole. A benchmark fails by itself when sengi's
//! output and a peer's differ. These tests look for its figures, and never at their size.

use sengi_integration::Run;
use sengi_integration::manual::{blocks, in_checkout, inline_code};

fn tables_of(command: &str) -> String {
    let printed = in_checkout(command).ok();
    print!("{printed}");
    for no_figure in ["NaN", " inf"] {
        assert!(!printed.contains(no_figure), "{command}");
    }
    printed
}

/// The first cell of each line of the tables.
fn row_names(tables: &str) -> Vec<&str> {
    tables
        .lines()
        .filter_map(|line| line.strip_prefix("| ")?.split(" |").next())
        .collect()
}

#[test]
fn the_benchmark_beside_the_peers_prints_its_rows() {
    let [block] = blocks("docs/performance.md", "sh").try_into().unwrap();
    // The suite `peers` draws the chart.
    let [default_rows, one_row, _chart] = Vec::from_iter(block.lines()).try_into().unwrap();

    let sort = tables_of(one_row);
    let mut names = row_names(&sort);
    names.dedup();
    assert_eq!(names, ["Work", "Sort, 1 GB"]);

    let all = tables_of(default_rows);
    let names = row_names(&all);
    for name in ["Word count, 1 GiB", "Sort, 1 GB", "Start to first write"] {
        assert!(names.contains(&name), "{name} is not in {names:?}");
    }
}

#[test]
fn the_schedulers_benchmark_prints_its_tables() {
    let command = inline_code("docs/scheduling.md", "cargo bench");
    let tables = |printed: &str| printed.matches("\n|---").count();
    assert_eq!(tables(&tables_of(&format!("{command} -- costs"))), 1);
    assert_eq!(tables(&tables_of(&command)), 4);
}
