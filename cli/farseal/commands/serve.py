"""`farseal serve`"""

import click

from farseal.command_line.metrics_option import Metrics, job_metrics_option
from farseal.command_line.smt_options import SmtOptions, smt_options
from farseal.command_line.swept_paging import Pagings, swept_paging_options
from farseal.guests.accelerator import accel_option, check_host
from farseal.measuring import load_options
from farseal.measuring.faiss_options import FaissOptions, faiss_options
from farseal.measuring.record_options import RecordOptions, record_options
from farseal_loadgen.address import Address


@click.command()
@click.argument("app", type=click.Choice(load_options.APPS))
@click.option(
    "--listen",
    required=True,
    callback=load_options.listening_address,
    metavar="udp|smt://HOST:PORT",
    help="Port 0 takes any free one.",
)
@load_options.host_option
@accel_option
@load_options.size_option
@load_options.seed_option
@record_options
@faiss_options
@smt_options(client=False)
@swept_paging_options("boot", lists=False)
@job_metrics_option
def serve(
    app: str,
    listen: Address,
    host: str,
    size: int,
    seed: int,
    records: RecordOptions,
    faiss: FaissOptions,
    smt: SmtOptions,
    pagings: Pagings,
    metrics: Metrics,
    accel: str | None,
) -> None:
    """Serve an application over UDP or SMT.

    It prints `listening on URL` once the data is loaded, and runs until SIGINT or SIGTERM. A fifth of the
    data is local unless --local is given. Over udp://, requests and replies are neither encrypted nor
    authenticated; over smt:// they are both. With any --mix, rocksdb takes writes, and so serves every mix.

    \b
    Example:
      farseal serve rocksdb --host linux --listen udp://127.0.0.1:7000
    """
    check_host(accel, host)
    records.check(app)
    secure = smt.checked_for(listen)
    if secure and host == "unikernel" and (listen.scheme != "smt" or smt.record_crypto != "cpu"):
        raise click.UsageError("smt+ip:// and --record-crypto rnic need --host linux")
    metrics.export()
    size = faiss.data_size(size)
    [paging] = pagings.for_data(size)
    load_options.check_room(size, paging)

    from farseal.measuring.applications import application_node
    from farseal.measuring.serving import serve_smt_until_signal, serve_until_signal

    node = application_node(app, host, size, seed, paging, faiss, accel, records)
    node.show_as_job("serve", app)
    for label in paging.describe_inputs():
        click.echo(f"farseal: {label}", err=True)
    if secure:
        serve_smt_until_signal(node, listen, secure, size)
    else:
        serve_until_signal(node, listen, size)
