"""The paper's model, TailRank and counting on a simulated city, then suggestions with their reasons."""

from datetime import timedelta

from lotnext_pyg import NextPOI, prepare
from lotnext_pyg.io.simulator import simulate
from lotnext_pyg.report import metrics_table


def main() -> None:
    checkins = simulate("city")
    data = prepare(checkins)
    lotnext = NextPOI("lotnext").fit(data, epochs=10, progress=True)
    tailrank = NextPOI("tailrank").fit(data, progress=True)
    print(f"A simulated city of {len(checkins):,} check-ins, under the time protocol:\n")
    results = {"lotnext": lotnext.metrics["test"], "tailrank": tailrank.metrics["test"]}
    print(metrics_table(results | {"markov": tailrank.metrics["markov"]}))

    user, last_time = checkins.select("user", "time").row(-1)
    evening = last_time.replace(hour=19, minute=0, second=0) + timedelta(days=1)
    print(f"\nWhere user {user} may check in on {evening:%Y-%m-%d at %H:%M}:")
    for row in tailrank.predict(users=[user], at=evening, k=3, explain=True).iter_rows(named=True):
        print(f"  {row['probability']:4.0%}  POI {row['poi']}: {row['evidence']}")


if __name__ == "__main__":
    main()
