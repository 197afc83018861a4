# shellcheck shell=bash

# use old|new   what commands, and daemons that start from now on, are
use() { install -m 755 "/srv/inputs/$1" /srv/bin/rota.next && mv /srv/bin/rota.next /srv/bin/rota; }

# restart old|new DAEMON...
restart() {
    use "$1"
    for name in "${@:2}"; do daemon stop "$name" && daemon start "$name"; done
}

# as old|new COMMAND ARGUMENT...
as() { (exec -a "$2" "/srv/inputs/$1" "${@:3}"); }

# via NODE old|new COMMAND ARGUMENT...   as on a host that has only that agent
via() {
    mkdir -p "/run/via-$1"
    ln -sf "/run/rota/agent-$1.sock" "/run/via-$1/agent-$1.sock"
    ROTA_RUN_DIR=/run/via-$1 as "${@:2}"
}

echo 'echo start >>starts; until [ -e go ]; do sleep 0.1; done; echo done' >loop.sh
