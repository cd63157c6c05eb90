"""The audio of MP4, M4A, MOV, MKV and WebM files, through the programs ffmpeg and ffprobe."""
