# shellcheck shell=bash
# Shared by the launch scripts. Stays within bash 3.2, which macOS ships.

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

# Prints the arguments as one line that any POSIX shell splits back into the same words.
quote() {
    local word line='' tick="'" escaped="'\"'\"'"
    for word in "$@"; do
        case $word in
            '' | *[!A-Za-z0-9_@%+=:,./-]*) word=$tick${word//$tick/$escaped}$tick ;;
        esac
        line="$line $word"
    done
    printf '%s\n' "${line# }"
}

# Runs a command, or prints it in a dry run.
act() {
    if [ -n "${dry_run:-}" ]; then quote "$@"; else "$@"; fi
}

# flag_value FLAG ARGUMENT...: reads a flag as tsr does, in either form and with the last one winning.
flag_value() {
    local flag=$1 argument previous='' value=''
    shift
    for argument in "$@"; do
        case $argument in "$flag="*) value=${argument#*=} ;; esac
        if [ "$previous" = "$flag" ]; then value=$argument; fi
        previous=$argument
    done
    printf '%s\n' "$value"
}

# Like tsr, expands a leading tilde, which no shell does after `--flag=`.
absolute() {
    case $1 in
        /*) printf '%s\n' "$1" ;;
        \~ | \~/*) printf '%s\n' "$HOME${1#\~}" ;;
        *) printf '%s\n' "$PWD/$1" ;;
    esac
}

# Whether a path, which need not exist yet, is on a disk of this Linux machine.
on_own_disk() {
    local path
    case $1 in gs://*) return 1 ;; esac
    path=$(absolute "$1")
    while [ ! -e "$path" ]; do path=$(dirname "$path"); done
    case $(df --output=fstype "$path" | tail -n +2) in
        '' | ext[234] | xfs | btrfs | zfs | f2fs | vfat | tmpfs | ramfs | overlay) return 0 ;;
        *) return 1 ;;
    esac
}

# check_storage TEST HOSTS SPOT TSR_ARGUMENT...: refuses the directories for which TEST succeeds, where it matters.
check_storage() {
    local is_local=$1 hosts=$2 spot=$3 flags flag reason value
    shift 3
    if [ "$hosts" -gt 1 ]; then
        flags='--workdir --config.data.dir' reason='the other hosts cannot see it'
    elif [ -n "$spot" ]; then
        flags=--workdir reason='preemption would erase it'
    else
        return 0
    fi
    for flag in $flags; do
        value=$(flag_value "$flag" "$@")
        if "$is_local" "${value:-runs}"; then
            die "$flag (${value:-under runs/ by default}) is on the machine's own disk, so $reason." \
                "Give $flag=gs://BUCKET/PATH, or an absolute path on a shared file system."
        fi
    done
}
